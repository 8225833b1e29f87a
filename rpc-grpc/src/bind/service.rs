//! Matches a trait's methods with a service's, and their arguments, replies and errors with its messages.

use http::uri::PathAndQuery;
use prost_reflect::{FileDescriptor, MessageDescriptor, MethodDescriptor, ServiceDescriptor};
use rpc_codec::protobuf::{Field, Form, Holds, Kind, Mapping, Slot};
use rpc_core::Result;
use rpc_core::contract::types::Type;
use rpc_core::contract::{Contract, Method, MethodSpec, ServiceSpec};

use super::types::{Binder, Bound, single, unused_member, zero};
use crate::names::{error_message, is_called, same};
use crate::proto::{Proto, config};
use crate::shape::{Shape, resolve};

/// One trait as one gRPC service.
pub struct BoundService {
    pub spec: &'static ServiceSpec,
    pub descriptor: ServiceDescriptor,
    pub mapping: Mapping,
    /// In the trait's order.
    pub methods: Vec<BoundMethod>,
}

pub struct BoundMethod {
    pub spec: &'static MethodSpec,
    /// `/package.Service/Method`.
    pub path: PathAndQuery,
    pub arguments: Arguments,
    /// How a request message is read as one item of the argument stream.
    pub item: Option<Kind>,
    /// The field for the items, if a request message may come without one.
    pub item_field: Option<ItemField>,
    pub reply: Kind,
    /// The full name and the kind of the message for the typed error.
    pub error: Option<(String, Kind)>,
}

pub enum Arguments {
    /// The one argument is the request message.
    Whole(Kind),
    /// Each is a slot of the message at this position in the mapping.
    Fields(usize),
}

pub struct ItemField {
    pub number: u32,
    /// Whether its absence is a zero.
    pub is_implicit: bool,
}

impl BoundService {
    pub fn new(spec: &'static ServiceSpec, proto: &Proto) -> Result<Self> {
        let (file, contract) = (proto.compile()?, Contract::from_spec(spec, spec.version));
        let bind = || {
            let descriptor = find_service(&file, spec.name)?;
            let mut binder = Binder::new(&contract, proto.partial);
            let methods = spec.methods.iter().zip(&contract.methods).map(|(spec, method)| {
                let missing = || format!("{}: {} has no such method", spec.name, descriptor.full_name());
                let declared = descriptor.methods().find(|declared| same(declared.name(), spec.name));
                binder.method(spec, method, &declared.ok_or_else(missing)?)
            });
            let methods = methods.collect::<Bound<Vec<_>>>()?;
            for declared in descriptor.methods() {
                match spec.methods.iter().filter(|method| same(declared.name(), method.name)).count() {
                    0 if !proto.partial => {
                        return Err(unused_member(spec.name, "method", declared.full_name()));
                    }
                    0 | 1 => {}
                    _ => return Err(format!("two methods of the trait fit {}", declared.full_name())),
                }
            }
            Ok(Self { spec, descriptor, mapping: binder.mapping, methods })
        };
        bind().map_err(|problem| {
            config(format!("{}@{} does not fit {}: {problem}", spec.name, spec.version, file.name()))
        })
    }
}

impl BoundMethod {
    /// Whether a request stream begins with a message for the other arguments.
    pub fn has_arguments(&self) -> bool {
        self.item.is_none() || self.spec.args.iter().len() > 0
    }

    /// Whether this message of a request stream holds an item.
    pub fn has_item(&self, message: &[u8], is_first: bool) -> bool {
        let Some(ItemField { number, is_implicit }) = self.item_field else { return true };
        (is_implicit && !(is_first && self.has_arguments()))
            || rpc_codec::protobuf::has_field(message, number)
    }
}

/// The service with the trait's name, with or without its package.
pub fn find_service(file: &FileDescriptor, name: &str) -> Bound<ServiceDescriptor> {
    let last = name.rsplit('.').next().unwrap_or(name);
    file.services().find(|service| same(service.name(), last)).ok_or_else(|| {
        let known: Vec<_> = file.services().map(|service| service.name().to_owned()).collect();
        if known.is_empty() {
            return "it has no service; if it is to be an export, run its `assert_proto` test".into();
        }
        format!("it has no service {last}, but {}; `#[rpc_service(name = ..)]` chooses one", known.join(", "))
    })
}

impl<'c> Binder<'c> {
    fn method(
        &mut self,
        spec: &'static MethodSpec,
        method: &'c Method,
        declared: &MethodDescriptor,
    ) -> Bound<BoundMethod> {
        let name = spec.name;
        for (ours, theirs, verb) in [
            (spec.input.is_some(), declared.is_client_streaming(), "takes"),
            (spec.streams, declared.is_server_streaming(), "returns"),
        ] {
            if ours != theirs {
                let (has, lacks) = if ours { ("trait", "file") } else { ("file", "trait") };
                return Err(format!("{name}: it {verb} a stream in the {has}, and not in the {lacks}"));
            }
        }
        let path = format!("/{}/{}", declared.parent_service().full_name(), declared.name());
        let mut bound = BoundMethod {
            spec,
            path: path.parse().map_err(|_| format!("{name}: {path:?} is no path"))?,
            arguments: Arguments::Fields(self.add(Form::Tuple, Vec::new())),
            item: None,
            item_field: None,
            reply: self.message(method.reply(), &declared.output(), &format!("{name}() reply"))?,
            error: method
                .error()
                .map(|error| self.error(error, declared, &format!("{name}() error")))
                .transpose()?,
        };
        self.request(method, &declared.input(), &mut bound)?;
        Ok(bound)
    }

    fn request(
        &mut self,
        method: &'c Method,
        message: &MessageDescriptor,
        bound: &mut BoundMethod,
    ) -> Bound<()> {
        let path = |argument: &str| format!("{}() {argument}", method.name);
        let stream = method.stream_argument().zip(method.stream_item());
        match (method.arguments(), stream) {
            ([only], None) if self.is_whole(&only.names.name, &only.ty, message) => {
                bound.arguments =
                    Arguments::Whole(self.message(&only.ty, message, &path(&only.names.name))?);
                return Ok(());
            }
            ([], Some((name, item))) if self.is_whole(name, item, message) => {
                bound.item = Some(self.message(item, message, &path(name))?);
                return Ok(());
            }
            _ => {}
        }
        // We send the arguments in a message of their own, so a single one may share a `oneof` with the items.
        let may_share_oneof = stream.is_some() && method.arguments().len() == 1;
        let slots = method
            .arguments()
            .iter()
            .map(|argument| self.member(argument, message, may_share_oneof, &path(&argument.names.name)));
        let slots = slots.collect::<Bound<Vec<_>>>()?;
        let mut item_slot = None;
        if let Some((name, item)) = stream {
            let missing =
                || format!("{}: {} has no such field, for one item", path(name), message.full_name());
            let mut singular = message.fields().filter(|field| !field.is_list() && !field.is_map());
            let field = singular.find(|field| same(field.name(), name)).ok_or_else(missing)?;
            let kind = self.kind(item, &field, &path(name))?;
            item_slot =
                Some(Slot { zero: Some(zero(&field, kind)), ..single(vec![name.into()], &field, kind) });
            bound.item_field =
                Some(ItemField { number: field.number(), is_implicit: !field.supports_presence() });
        }
        self.check_all_used(message, slots.iter().chain(&item_slot), &format!("{}()", method.name))?;
        bound.item = item_slot.map(|slot| Kind::Message(self.add(Form::Wrapper, vec![slot])));
        bound.arguments = Arguments::Fields(self.add(Form::Tuple, slots));
        Ok(())
    }

    /// Whether a method's only argument is the request message itself, and not a field of it.
    fn is_whole(&self, name: &str, ty: &'c Type, message: &MessageDescriptor) -> bool {
        let namesake = message.fields().find(|field| same(field.name(), name));
        let is_only_member = message.fields().len() == 1;
        match (resolve(self.contract, ty).shape, namesake) {
            (Shape::Struct(members), Some(field)) => {
                members.fields.iter().any(|member| is_called(&member.names, name))
                    && !(is_only_member && field.kind().as_message().is_some())
            }
            (_, Some(_)) => false,
            (_, None) if message.oneofs().any(|oneof| same(oneof.name(), name)) => false,
            (Shape::Struct(_) | Shape::Enum(..) | Shape::Tuple(_) | Shape::Opaque, None) => true,
            (_, None) => is_only_member || message.package_name() == "google.protobuf",
        }
    }

    /// An error that the file has no message for travels as its JSON, in a `StringValue`.
    fn error(&mut self, ty: &'c Type, declared: &MethodDescriptor, path: &str) -> Bound<(String, Kind)> {
        if let Some(message) = error_message(declared, resolve(self.contract, ty).name) {
            return Ok((message.full_name().into(), self.message(ty, &message, path)?));
        }
        let slot = Slot::new(vec!["value".into()], Holds::One(Field { number: 1, kind: Kind::Json(None) }));
        Ok(("google.protobuf.StringValue".into(), Kind::Message(self.add(Form::Wrapper, vec![slot]))))
    }
}
