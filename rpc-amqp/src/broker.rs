//! The handle on one broker, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rpc_core::Result;
use tokio_util::sync::DropGuard;

use crate::calls::Client;
use crate::errors::config;
use crate::link::{Address, Link};
use crate::topology::{Queue, Topology};
use crate::work::check_delays;

/// A connection to RabbitMQ that repairs itself. It is cheap to clone, and closes when the last clone and the last
/// thing made from it are dropped.
///
/// ```no_run
/// # async fn run() -> rpc_core::Result<()> {
/// let broker = rpc_amqp::Broker::connect("amqp://app:secret@mq.internal/shop?namespace=staging").await?;
/// assert_eq!(broker.namespace(), "staging");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Broker {
    pub(crate) link: Arc<Link>,
    pub(crate) client: Arc<Client>,
    _open: Arc<DropGuard>,
}

/// Settings for a [`Broker`].
#[must_use]
pub struct BrokerBuilder {
    url: String,
    settings: Settings,
}

pub(crate) struct Settings {
    pub timeout: Duration,
    pub drain_timeout: Duration,
    pub max_message_size: usize,
    pub prefetch: u16,
    pub retry_delays: Vec<Duration>,
}

impl Broker {
    /// Connects with the default settings.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, or the broker cannot be reached or refuses the login or the virtual host. Once this has
    /// succeeded, a lost connection is made again for as long as it takes.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).connect().await
    }

    /// Starts from the default settings.
    pub fn builder(url: impl AsRef<str>) -> BrokerBuilder {
        let settings = Settings {
            timeout: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(25),
            max_message_size: 16 << 20,
            prefetch: 256,
            retry_delays: [1, 5, 30, 120].map(Duration::from_secs).into(),
        };
        BrokerBuilder { url: url.as_ref().into(), settings }
    }

    /// The URL's `namespace`, or `default`.
    pub fn namespace(&self) -> &str {
        self.link.address.namespace.as_str()
    }

    /// Declares a queue with its exchanges and bindings, now and after each reconnect, so that it collects events
    /// before any subscriber has run. Subscribing declares it too.
    pub async fn declare(&self, queue: &Queue) -> Result<()> {
        self.link.declare(&Topology::of_queue(queue, &self.link.address.namespace)?).await
    }

    /// Closes the connection for every clone. Shut providers and subscriptions down first: handlers that still run
    /// are dropped, and the broker delivers their messages again.
    pub async fn close(&self) {
        self.link.closing.cancel();
        self.link.tasks.close();
        self.link.tasks.wait().await;
    }
}

impl BrokerBuilder {
    /// How long publishing an event or declaring a queue may take, reconnecting included. The default is 10 s.
    /// Calls have their own deadlines.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long [`Subscription::shutdown`](crate::Subscription::shutdown) waits for handlers. The default is 25 s.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.drain_timeout = timeout;
        self
    }

    /// The largest event, in both directions. The default is 16 MiB. Clients and providers limit their own calls.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.settings.max_message_size = bytes;
        self
    }

    /// How many messages a provider takes from each of a service's queues at once. The default is 256, and it never
    /// exceeds the service's admission limit. Use a small number for long calls of uneven length.
    pub fn prefetch(mut self, messages: u16) -> Self {
        self.settings.prefetch = messages;
        self
    }

    /// The wait before each new attempt at a failed event or one-way call. After the last, it is a dead letter.
    /// The default is 1 s, 5 s, 30 s and 2 min; an empty list means one attempt.
    pub fn retry_delays(mut self, delays: impl IntoIterator<Item = Duration>) -> Self {
        self.settings.retry_delays = delays.into_iter().collect();
        self
    }

    /// Connects, as [`Broker::connect`] does.
    pub async fn connect(self) -> Result<Broker> {
        let Self { url, settings } = self;
        if !(Duration::from_millis(1)..=Duration::from_secs(86_400)).contains(&settings.timeout) {
            return Err(config("the broker's `timeout` must be from 1 ms to 1 day"));
        }
        if settings.max_message_size == 0 || settings.prefetch == 0 {
            return Err(config("the broker's `max_message_size` and `prefetch` must not be zero"));
        }
        check_delays(&settings.retry_delays)?;
        let link = Link::connect(Address::parse(&url)?, settings).await?;
        Ok(Broker { _open: Arc::new(link.closing.clone().drop_guard()), client: Arc::default(), link })
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Broker({}, namespace {})", self.link.address, self.namespace())
    }
}

/// Hides the URL, which holds a password.
impl fmt::Debug for BrokerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BrokerBuilder").finish_non_exhaustive()
    }
}
