//! A private RabbitMQ, started on first use and shared by the tests of one binary.
//!
//! It is Debian's `rabbitmq-server`, unless `RPC_TEST_RABBITMQ` names the prefix of another installation.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::certs::{Authority, Identity};
use crate::{eventually, free_port};

/// The largest body that the broker takes. It is below the framework's own limit, so that tests can reach it.
pub const MAX_MESSAGE: usize = 8 << 20;
/// A second virtual host, beside `/`.
pub const OTHER_VHOST: &str = "other";

const COOKIE: &str = "private-test-broker";

/// Obeys `start` and `kill` lines. Its input ends when the test process does, however that happens.
const SUPERVISOR: &str = r#"
trap '' PIPE
epmd & epmd=$!
stop() { [ -z "$broker" ] || { kill -KILL "$broker"; wait "$broker"; }; broker=; }
while read -r order; do
    case $order in
        start) [ -n "$broker" ] || { "$1" & broker=$!; } ;;
        kill) stop ;;
    esac
done
stop
kill -KILL "$epmd"
rm -rf "$HOME" "$2"
"#;

static SERVER: LazyLock<Server> = LazyLock::new(Server::launch);
static ACCESS: RwLock<()> = RwLock::const_new(());

/// The broker, for a test that leaves it running and healthy.
pub async fn shared() -> Shared {
    let guard = ACCESS.read().await;
    Shared { rabbit: Rabbit::ready().await, _guard: guard }
}

/// The broker with no other test on it, for restarts and alarms. A test holds one lease at a time.
pub async fn exclusive() -> Exclusive {
    let guard = ACCESS.write().await;
    Exclusive { rabbit: Rabbit::ready().await, _guard: guard }
}

/// One test's view of the broker, with a namespace of its own.
pub struct Rabbit {
    namespace: String,
}

/// A lease from [`shared`].
pub struct Shared {
    rabbit: Rabbit,
    _guard: RwLockReadGuard<'static, ()>,
}

/// A lease from [`exclusive`]. Dropping it clears the alarm and starts a broker that was left dead.
pub struct Exclusive {
    rabbit: Rabbit,
    _guard: RwLockWriteGuard<'static, ()>,
}

impl Rabbit {
    async fn ready() -> Self {
        SERVER.ready().await;
        Self { namespace: format!("t{:08x}", rand::random::<u32>()) }
    }

    /// A namespace that no other test uses.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The plain AMQP listener.
    pub fn address(&self) -> SocketAddr {
        SERVER.address
    }

    /// An `amqp://` URL with this test's namespace. More options can follow it after `&`.
    pub fn url(&self) -> String {
        self.url_via(self.address())
    }

    /// The same URL through another address, such as that of a [`Relay`](crate::Relay).
    pub fn url_via(&self, address: SocketAddr) -> String {
        format!("amqp://guest:guest@{address}/%2f?namespace={}", self.namespace)
    }

    /// An `amqps://` URL. The broker's certificate is for `127.0.0.1` and comes from [`Self::authority`].
    pub fn tls_url(&self) -> String {
        self.url_via(SERVER.tls_address).replacen("amqp", "amqps", 1)
    }

    /// The authority behind the broker's certificate. The broker refuses client certificates from any other.
    pub fn authority(&self) -> &Authority {
        &SERVER.authority
    }

    /// Evaluates an Erlang expression in the broker and returns the printed value. Unlike `rabbitmqctl`, which
    /// takes seconds, this takes milliseconds.
    pub async fn eval(&self, expression: &str) -> String {
        let expression = expression.to_owned();
        let value = tokio::task::spawn_blocking(move || SERVER.eval(&expression)).await;
        value.expect("erl_call ends").unwrap_or_else(|error| panic!("the broker could not evaluate: {error}"))
    }
}

impl Exclusive {
    /// Stops and starts the broker in good order, as `rabbitmqctl stop_app` and `start_app` do.
    pub async fn restart(&self) {
        self.eval("ok = rabbit:stop(), ok = rabbit:start()").await;
        SERVER.ready().await;
    }

    /// Ends the broker with SIGKILL.
    pub async fn kill(&self) {
        SERVER.order("kill");
        eventually("the broker to die", async || TcpStream::connect(self.address()).await.is_err()).await;
    }

    /// Starts the broker again after [`Self::kill`], on the same data and ports.
    pub async fn start(&self) {
        SERVER.order("start");
        SERVER.ready().await;
    }

    /// Raises or clears the memory alarm, which blocks every connection that publishes.
    pub async fn memory_alarm(&self, raised: bool) {
        self.eval(&watermark(raised)).await;
        let alarmed = async || self.eval("rabbit_alarm:get_alarms()").await.contains("memory");
        eventually("the alarm to change", async || alarmed().await == raised).await;
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        // This fails only if the broker is dead, and then it has no alarm.
        let _ = SERVER.eval(&watermark(false));
        SERVER.order("start");
    }
}

impl Deref for Shared {
    type Target = Rabbit;

    fn deref(&self) -> &Rabbit {
        &self.rabbit
    }
}

impl Deref for Exclusive {
    type Target = Rabbit;

    fn deref(&self) -> &Rabbit {
        &self.rabbit
    }
}

fn watermark(alarmed: bool) -> String {
    format!("vm_memory_monitor:set_vm_memory_high_watermark({})", if alarmed { "0.0" } else { "0.4" })
}

struct Server {
    address: SocketAddr,
    tls_address: SocketAddr,
    erlang_port: u16,
    path: String,
    home: PathBuf,
    authority: Authority,
    supervisor: Mutex<Child>,
}

impl Server {
    fn launch() -> Self {
        let prefix = std::env::var("RPC_TEST_RABBITMQ").unwrap_or_else(|_| "/usr".into());
        let program = ["sbin", "bin"]
            .iter()
            .map(|folder| Path::new(&prefix).join("lib/rabbitmq").join(folder).join("rabbitmq-server"))
            .find(|program| program.exists())
            .unwrap_or_else(|| panic!("no rabbitmq-server under {prefix} (scripts/test installs it)"));
        let path = format!("{prefix}/bin:{prefix}/lib/erlang/bin:/usr/bin:/bin");
        let [address, tls_address] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let erlang_port = free_port();

        // A static is never dropped, so the supervisor removes both folders.
        let home = TempDir::with_prefix("rabbitmq-").expect("a scratch folder").keep();
        let authority = Authority::generate();
        let certificates = authority.root().parent().expect("a folder").to_owned();
        configure(&home, address, tls_address, &authority);

        let log = File::create(home.join("output")).expect("a writable scratch folder");
        let node = format!(
            "-noinput -sname rabbit@localhost -setcookie {COOKIE} +sbwt none +sbwtdcpu none +sbwtdio none \
             -kernel inet_dist_listen_min {erlang_port} -kernel inet_dist_listen_max {erlang_port}"
        );
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh"])
            .args([program, certificates])
            .env_clear()
            .envs([("PATH", path.as_str()), ("LANG", "C.UTF-8"), ("ERL_EPMD_ADDRESS", "127.0.0.1")])
            .env("HOME", &home)
            .env("ERL_EPMD_PORT", free_port().to_string())
            .env("ERL_AFLAGS", "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}")
            .envs([("RABBITMQ_NODENAME", "rabbit@localhost"), ("RABBITMQ_ALLOW_INPUT", "1")])
            .env("RABBITMQ_DIST_PORT", erlang_port.to_string())
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", node)
            .env("RABBITMQ_CONFIG_FILE", home.join("rabbitmq.conf"))
            .env("RABBITMQ_CONF_ENV_FILE", home.join("none"))
            .env("RABBITMQ_ADVANCED_CONFIG_FILE", home.join("none.config"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", home.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", home.join("data"))
            .env("RABBITMQ_LOG_BASE", home.join("log"))
            .current_dir(&home)
            // Ctrl-C then reaches only the tests, and the supervisor lives to clean up.
            .process_group(0)
            .stdin(Stdio::piped())
            .stderr(log.try_clone().expect("a second handle"))
            .stdout(log)
            .spawn()
            .expect("sh starts");
        let supervisor = Mutex::new(supervisor);
        let server = Self { address, tls_address, erlang_port, path, home, authority, supervisor };
        server.order("start");
        server
    }

    fn order(&self, order: &str) {
        let mut supervisor = self.supervisor.lock();
        writeln!(supervisor.stdin.as_mut().expect("a pipe"), "{order}").expect("the supervisor lives");
    }

    /// Waits until the broker answers the AMQP header.
    async fn ready(&self) {
        let greet = async || {
            let mut stream = TcpStream::connect(self.address).await?;
            stream.write_all(b"AMQP\0\0\x09\x01").await?;
            stream.read_u8().await
        };
        let answered = tokio::time::timeout(Duration::from_secs(180), async {
            while greet().await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        if answered.await.is_err() {
            let output = std::fs::read_to_string(self.home.join("output")).unwrap_or_default();
            panic!("RabbitMQ did not start:\n{output}");
        }
    }

    fn eval(&self, expression: &str) -> Result<String, String> {
        let mut call = Command::new("erl_call")
            .args(["-address", &format!("127.0.0.1:{}", self.erlang_port), "-c", COOKIE, "-r", "-e"])
            .env("PATH", &self.path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("erl_call, which comes with Erlang");
        // If it has already failed, its output says why.
        let _ = writeln!(call.stdin.take().expect("a pipe"), "{expression}.");
        let output = call.wait_with_output().expect("erl_call ends");
        let [text, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let value = text.split_once("{ok, ").and_then(|(_, rest)| rest.trim_end().strip_suffix('}'));
        value.map(str::to_owned).ok_or_else(|| format!("{text}{errors}"))
    }
}

fn configure(home: &Path, address: SocketAddr, tls_address: SocketAddr, authority: &Authority) {
    let Identity { cert, key } = authority.issue(&["127.0.0.1"]);
    let definitions = home.join("definitions.json");
    let settings = format!(
        "listeners.tcp.1 = {address}\n\
         listeners.ssl.1 = {tls_address}\n\
         ssl_options.cacertfile = {}\n\
         ssl_options.certfile = {}\n\
         ssl_options.keyfile = {}\n\
         ssl_options.verify = verify_peer\n\
         ssl_options.fail_if_no_peer_cert = false\n\
         max_message_size = {MAX_MESSAGE}\n\
         load_definitions = {}\n",
        authority.root().display(),
        cert.display(),
        key.display(),
        definitions.display(),
    );
    let rights = r#""user": "guest", "configure": ".*", "write": ".*", "read": ".*""#;
    let accounts = format!(
        r#"{{"vhosts": [{{"name": "/"}}, {{"name": "{OTHER_VHOST}"}}],
            "users": [{{"name": "guest", "password": "guest", "tags": "administrator"}}],
            "permissions": [{{"vhost": "/", {rights}}}, {{"vhost": "{OTHER_VHOST}", {rights}}}]}}"#
    );
    std::fs::write(home.join("rabbitmq.conf"), settings).expect("a writable scratch folder");
    std::fs::write(definitions, accounts).expect("a writable scratch folder");
}
