//! Stops a command just before one of its writes.

use e2e::proxy::{Fault, Proxy, Request, Rule, Verb};

use crate::support::*;

/// A command whose chosen write is held up on its way to the API server.
pub struct Held {
    pub command: Running,
    pub rule: Rule,
    pub proxy: Proxy,
}

impl Held {
    pub async fn kill(self) {
        self.command.signal("KILL").end().await;
    }

    pub async fn release(self) -> Output {
        self.rule.end();
        self.command.end().await
    }
}

/// None if the command succeeds first.
pub async fn hold(t: &Test, line: &str, is_it: impl FnMut(&Request) -> bool + Send + 'static) -> Option<Held> {
    try_hold(t, &t.admin, line, is_it).await.map_err(|output| output.prints(&[])).ok()
}

/// The output if the command ends first.
pub async fn try_hold(
    t: &Test,
    by: &Kubectl,
    line: &str,
    mut is_it: impl FnMut(&Request) -> bool + Send + 'static,
) -> Result<Held, Output> {
    let proxy = Proxy::start(&t.stage.cluster).await.unwrap();
    let rule =
        proxy.rule(move |request| (request.is_write() && !request.is_dry_run && is_it(request)).then_some(Fault::Hold));
    let mut command = by.edited(|config| config["clusters"][0]["cluster"]["server"] = json!(proxy.url)).start(line);
    until(line, || rule.hits() > 0 || command.has_ended()).await;
    if rule.hits() == 0 { Err(command.end().await) } else { Ok(Held { command, rule, proxy }) }
}

/// Whether it got as far as write number `count`, from 0.
pub async fn kill_before(t: &Test, line: &str, count: usize) -> bool {
    let mut seen = 0..;
    let Some(held) = hold(t, line, move |_| seen.next() == Some(count)).await else { return false };
    held.kill().await;
    true
}

/// Just before it makes the PVC again, so that there is none of that name.
pub async fn hold_in_the_gap(t: &Test, line: &str) -> Held {
    let mut creates = 0..;
    hold(t, line, move |request| request.is(Verb::Create, kind::PVC) && creates.next() == Some(1)).await.unwrap()
}
