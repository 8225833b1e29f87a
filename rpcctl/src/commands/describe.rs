//! `describe`.

use std::collections::BTreeSet;

use rpc_core::Printable;

use crate::builds::{Build, Described, Description};
use crate::failure::{Exit, Result};
use crate::invoke::no_such_method;
use crate::names::{Pattern, Service};
use crate::output::{BOLD, DIM, Output, WARN, counted, some_of, styled};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Describe {
    /// NAME@VERSION, or NAME for all its versions; every service by default
    service: Option<Pattern>,
    /// Only this method, and the types that it uses
    method: Option<String>,
}

impl Describe {
    /// `flags` go into each sample call, so that it reaches the same system.
    pub async fn run(self, session: &Session, flags: &[String], out: Output) -> Result<Exit> {
        let records = session.listing().await?.require_an_answer()?.records;
        let services: BTreeSet<_> = match &self.service {
            Some(pattern) => pattern.find(&records, &session.name())?,
            None => records.iter().filter(|record| !record.service.is_empty()).map(Service::of).collect(),
        };
        let mut live = session.live(&records, &services).await;
        if live.values().all(|live| live.builds.is_empty()) {
            live.values().try_for_each(|live| live.require_an_answer())?;
        }
        if let (Some(name), Some(first)) = (&self.method, services.first()) {
            let methods =
                live.values().flat_map(|live| &live.builds).flat_map(|(contract, _)| &contract.methods);
            let names = methods.map(|method| method.name.as_str());
            if names.clone().all(|known| known != name) {
                return Err(no_such_method(first, name, names));
            }
            live.retain(|_, live| live.builds.iter().any(|(contract, _)| contract.method(name).is_some()));
        }
        if live.is_empty() && !out.json {
            out.note(format_args!("no providers in {}", session.name()));
        }
        let all: Vec<_> =
            live.into_iter().map(|(service, live)| live.describe(service, self.method.as_deref())).collect();
        out.show(&all, || {
            all.iter().flat_map(|one| paragraphs(one, flags)).collect::<Vec<_>>().join("\n\n")
        })?;
        Ok(Exit::Success)
    }
}

fn paragraphs(description: &Description, flags: &[String]) -> Vec<String> {
    let Description { service, builds, unreachable } = description;
    let nodes = builds.iter().map(|build| build.nodes.len()).sum::<usize>() + unreachable.len();
    let doc = builds.first().map(|build| comment(&build.doc)).unwrap_or_default();
    let mut all = vec![format!("{doc}{} on {}", styled(BOLD, service), counted(nodes, "node"))];

    if builds.len() > 1 {
        let warning = format!("The nodes of {service} differ: they run {} builds.", builds.len());
        let lines = builds.iter().enumerate().map(|(index, build)| differences(index, build));
        all.push(format!("{}\n{}", styled(WARN, warning), lines.collect::<Vec<_>>().join("\n")));
    }
    if let Some(first) = unreachable.first() {
        let addresses: Vec<_> = unreachable.iter().map(|node| &node.address).collect();
        all.push(styled(WARN, format_args!("No contract from {}: {}", some_of(&addresses), first.problem)));
    }

    // Later builds add only what the first lacks or has in another form.
    let mut shown = BTreeSet::new();
    for (index, build) in builds.iter().enumerate() {
        let mark = if index == 0 {
            String::new()
        } else {
            styled(WARN, format_args!("// In build {}:", index + 1)) + "\n"
        };
        for method in build.methods.iter().filter(|method| shown.insert(&method.signature)) {
            let (doc, signature) = (comment(&method.method.doc), styled(BOLD, &method.signature));
            all.push(format!("{mark}{doc}{signature}\n    {}", sample_call(service, method, flags)));
        }
        all.extend(
            build.definitions.iter().filter(|text| shown.insert(text)).map(|text| format!("{mark}{text}")),
        );
    }
    all
}

fn differences(index: usize, build: &Build) -> String {
    let mut text = format!("  build {}: {}", index + 1, Printable(some_of(&build.nodes)));
    for difference in &build.changes {
        text +=
            &format!("\n    {}", Printable(format_args!("{}: {}", difference.path, difference.description)));
    }
    if index > 0 && build.changes.is_empty() {
        text += "\n    only docs, order or the names of types differ";
    }
    text
}

fn comment(doc: &str) -> String {
    doc.lines().map(|line| styled(DIM, format!("/// {line}").trim_end()) + "\n").collect()
}

fn sample_call(service: &Service, described: &Described, flags: &[String]) -> String {
    let Described { method, sample, .. } = described;
    if method.stream_argument().is_some() {
        return styled(DIM, "# rpcctl cannot send a stream");
    }
    let words = [service.to_string(), method.name.clone(), sample.clone()];
    // These names came from a node, which must not be able to add a flag to the command.
    let end_of_flags = words.iter().any(|word| word.starts_with('-')).then(|| "--".to_owned());
    let words =
        flags.iter().chain(&end_of_flags).chain(&words).map(|word| quoted(&Printable(word).to_string()));
    format!("rpcctl call {}", words.collect::<Vec<_>>().join(" "))
}

/// One word of a POSIX shell.
fn quoted(word: &str) -> String {
    match !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "@:/._-,+".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_reads_a_quoted_word_back_unchanged() {
        for word in ["Shop@1.0", "", "it's", r#"{"a":"$(echo b) `echo c` \\ *"}"#] {
            let script = format!("printf '[%s]' {}", super::quoted(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("[{word}]"));
        }
    }
}
