//! Following one service: a snapshot, then pushed changes, and a snapshot again whenever one may have been missed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use rpc_core::registry::Membership;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::change::{self, Change, Position};
use super::connection::{Connection, Fault};
use super::link::{INBOX, Link};
use super::store::{Checked, Service};
use crate::health::{Event, Reporter};
use crate::view::View;
use crate::watches::until_closed;

/// The least time between two snapshots, or two checks for lapsed leases, however fast things go wrong.
const SPACING: Duration = Duration::from_millis(250);

pub(super) async fn follow(link: Arc<Link>, service: Service, sender: watch::Sender<Option<Membership>>) {
    let channel = link.store.channel(&service);
    let follower = Follower {
        inbox: link.open_inbox(&channel),
        view: View::new(sender.clone()),
        position: None,
        next_check: Instant::now(),
        reporter: link.health.reporter(),
        link: link.clone(),
        service,
    };
    until_closed(sender, follower.run(&channel)).await;
    link.close_inbox(&channel).await;
}

struct Follower {
    link: Arc<Link>,
    service: Service,
    inbox: mpsc::Receiver<Vec<u8>>,
    view: View,
    /// `None` when a snapshot is needed.
    position: Option<Position>,
    next_check: Instant,
    reporter: Reporter,
}

impl Follower {
    async fn run(mut self, channel: &str) {
        loop {
            let connection = self.link.connected().await;
            let Err(fault) = self.follow_on(&connection, channel).await;
            // The link reports a lost connection itself.
            if fault.is_refusal() {
                self.reporter.failed(format_args!("cannot watch {}: {fault}", self.service));
                sleep(self.link.settings().retry()).await;
            }
        }
    }

    async fn follow_on(&mut self, connection: &Connection, channel: &str) -> Result<Infallible, Fault> {
        // Subscribing comes first, so every change is in the snapshot, in the inbox, or in both.
        let subscribe = || connection.run(|mut commands| async move { commands.subscribe(channel).await });
        while let Err(fault) = subscribe().await {
            self.poll(connection, fault).await?;
        }
        loop {
            let earliest_next = Instant::now() + SPACING;
            self.snapshot(connection).await?;
            self.reporter.succeeded();
            while self.position.is_some() {
                self.step(connection).await?;
            }
            sleep_until(earliest_next).await;
        }
    }

    /// Makes do with a snapshot each renewal while subscribing is refused, as it is by a full Redis 8.
    async fn poll(&mut self, connection: &Connection, refusal: Fault) -> Result<(), Fault> {
        self.snapshot(connection).await?;
        self.reporter.failed(format_args!("cannot subscribe to {}: {refusal}", self.service));
        if self.held_until().is_none() {
            self.view.publish();
        }
        tokio::time::timeout(self.link.settings().next_round(), connection.closed()).await.map_or(Ok(()), Err)
    }

    async fn snapshot(&mut self, connection: &Connection) -> Result<(), Fault> {
        // What waits now is older than the snapshot, but only it can tell who left on purpose.
        self.position = None;
        self.drain();
        let (checked, values) = self.link.store.snapshot(connection, &self.service).await?;
        let (service, health) = (&self.service, &self.link.health);
        self.view.replace(values.iter().filter_map(|value| change::decode(value, service, health)));
        health.count(Event::Snapshot);
        self.plan_check(&checked);
        self.position = Some(checked.position);
        self.drain();
        Ok(())
    }

    /// Shows the view, then waits for one thing to happen.
    async fn step(&mut self, connection: &Connection) -> Result<(), Fault> {
        let held_until = self.held_until();
        if held_until.is_none() {
            self.view.publish();
        }
        tokio::select! {
            fault = connection.closed() => return Err(fault),
            Some(message) = self.inbox.recv() => {
                self.absorb(&message);
                self.drain();
            }
            () = sleep_until(held_until.unwrap_or(self.next_check)), if held_until.is_some() => {}
            () = sleep_until(self.next_check) => self.check(connection).await?,
        }
        Ok(())
    }

    /// An empty first answer is kept back while providers may not yet have noticed that Redis has returned.
    fn held_until(&self) -> Option<Instant> {
        if !self.view.is_empty() || self.view.sender().borrow().is_some() {
            return None;
        }
        let returned = (*self.link.returns().borrow())?;
        Some(returned + self.link.settings().renew).filter(|until| *until > Instant::now())
    }

    /// Removes lapsed records, as there may be no provider left to do it, and looks for lost messages.
    async fn check(&mut self, connection: &Connection) -> Result<(), Fault> {
        let checked = self.link.store.check(connection, &self.service).await?;
        self.plan_check(&checked);
        if self.is_behind(&checked.position) {
            // Redis may send what the check itself published after the check's answer.
            connection.query::<()>(&cmd("PING")).await?;
            if self.is_behind(&checked.position) {
                self.position = None;
            }
        }
        Ok(())
    }

    fn is_behind(&mut self, other: &Position) -> bool {
        self.drain();
        !self.position.as_ref().is_some_and(|position| position.covers(other))
    }

    fn plan_check(&mut self, checked: &Checked) {
        let settings = self.link.settings();
        let lapse = checked.next_lapse.unwrap_or(settings.renew).max(SPACING);
        self.next_check = Instant::now() + lapse.min(settings.next_round());
    }

    fn drain(&mut self) {
        let waiting = self.inbox.len();
        for _ in 0..waiting {
            if let Ok(message) = self.inbox.try_recv() {
                self.absorb(&message);
            }
        }
        // It was full, counting a message that the caller took, so the newest may have been dropped.
        if waiting + 1 >= INBOX {
            self.next_check = Instant::now();
        }
    }

    fn absorb(&mut self, message: &[u8]) {
        self.link.health.count(Event::Change);
        let Some((position, change)) = change::parse(message) else {
            self.position = None;
            return;
        };
        if self.position.as_ref().is_some_and(|known| known.covers(&position)) {
            // The snapshot has its effect, but not its reason.
            if let Change::Withdraw { id } = change
                && !self.view.contains(id)
            {
                self.view.withdraw(id);
            }
            return;
        }
        // Out of order, the change is applied all the same: the view is not shown until a snapshot has corrected it.
        self.position = self.position.take().filter(|known| known.leads_to(&position)).map(|_| position);
        match change {
            Change::Put { id, value } => {
                match change::decode(value.as_bytes(), &self.service, &self.link.health) {
                    Some(record) => self.view.put(record),
                    None => self.view.remove(id),
                }
            }
            Change::Expire { ids } => ids.split(' ').for_each(|id| self.view.remove(id)),
            Change::Withdraw { id } => self.view.withdraw(id),
        }
    }
}
