//! The tasks that work real hosts' power for the driver, and report back to it.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::HostId;
use ebb_core::manager::HostState;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::driver::{Driver, Handle};
use crate::power::{self, Switch};

const WATCH_PAUSE: Duration = Duration::from_secs(2);
/// With only wake-on-LAN nothing can confirm a shutdown, so it is given this long.
const UNCONFIRMED_SHUTDOWN: Duration = Duration::from_secs(120);
/// Sleeping hosts are read too, since that is the figure that savings rest on.
const METER_PERIOD: Duration = Duration::from_secs(60);

fn is_powering_off(driver: &Driver, host: HostId) -> bool {
    driver.manager.cluster().host(host).state == HostState::PoweringOff
}

pub(crate) async fn confirm_off(
    handle: Handle,
    host: HostId,
    switches: Vec<Switch>,
) -> Result<(), Status> {
    let started = Instant::now();
    while handle.ask(move |driver, _| is_powering_off(driver, host)).await? {
        if power::is_on(&switches)
            .await
            .is_ok_and(|on| on.map_or(started.elapsed() >= UNCONFIRMED_SHUTDOWN, |on| !on))
        {
            let confirm = move |driver: &mut Driver, now| {
                if is_powering_off(driver, host) {
                    driver.disconnect(now, host);
                    driver.manager.handle_powered_off(now, host);
                }
            };
            return handle.tell(confirm).await;
        }
        sleep(WATCH_PAUSE).await;
    }
    Ok(())
}

pub(crate) async fn turn_on(
    handle: Handle,
    host: HostId,
    name: Arc<str>,
    switches: Vec<Switch>,
) -> Result<(), Status> {
    match power::turn_on(&switches).await {
        Ok(driver) => tracing::info!("{name} was switched on by {driver}"),
        Err(error) => {
            tracing::error!("{name} cannot be switched on: {error}");
            handle.tell(move |driver, now| driver.manager.handle_wake_failed(now, host)).await?;
        }
    }
    Ok(())
}

/// Only reads.
pub(crate) async fn meter(
    handle: Handle,
    name: String,
    switches: Vec<Switch>,
) -> Result<(), Status> {
    loop {
        let (name, watts) = (name.clone(), power::watts(&switches).await);
        handle.tell(move |driver, _| _ = driver.metered.insert(name, watts)).await?;
        sleep(METER_PERIOD).await;
    }
}
