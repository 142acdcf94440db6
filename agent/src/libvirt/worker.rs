//! The thread that talks to libvirt. Because it does one thing at a time, an inventory can never
//! contradict an event that was sent before it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use ebb_clock::Clock;
use ebb_core::agent::{Command, HostEvent};
use ebb_core::message::{Outcome, Peer};
use ebb_core::{Condition, HostSpec, Resources, Sample, Time, Vm, VmId};
use tokio::sync::mpsc::UnboundedSender;
use virt::sys;

use super::connection::{Connection, abort_job, is_leaving};
use super::migration::Migration;
use super::sampler::Reading;
use super::{LibvirtError, machine};
use crate::domain::Domain;
use crate::settings::{Settings, VM_OVERHEAD};

/// How soon a domain that somebody else starts or stops is noticed.
const POLL: Duration = Duration::from_secs(5);
/// A host that is still up this long after its shutdown command has failed to go down.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10 * 60);

pub(super) enum Task {
    Command(Command),
    Migrated(VmId, Outcome, Option<String>),
}

/// A running domain.
pub(super) struct Listed {
    pub handle: virt::domain::Domain,
    pub domain: Domain,
    pub vm: Arc<Vm>,
}

pub(super) struct Worker {
    pub spec: Arc<HostSpec>,
    settings: Arc<Settings>,
    clock: Clock,
    listed: BTreeMap<VmId, Listed>,
    libvirt: Connection,
    condition: Condition,
    /// Keeps the host awake until the agent is restarted.
    shutdown_failure: Option<String>,
    reading: Reading,
    /// The cancel flag of each migration from here.
    migrations: BTreeMap<VmId, Arc<AtomicBool>>,
    migrated_this_period: bool,
    tasks: mpsc::Sender<Task>,
    events: UnboundedSender<HostEvent>,
    survived: UnboundedSender<()>,
}

impl Worker {
    pub fn new(
        name: &str,
        settings: Settings,
        clock: Clock,
        tasks: mpsc::Sender<Task>,
        events: UnboundedSender<HostEvent>,
        survived: UnboundedSender<()>,
    ) -> Result<(Self, Vec<Arc<Vm>>), LibvirtError> {
        let libvirt = Connection::open(&settings.libvirt)?;
        await_earlier_migrations(&libvirt, settings.migration.deadline)?;
        let mut worker = Self {
            spec: Arc::new(machine::spec(name, &settings, &libvirt)?),
            settings: Arc::new(settings),
            clock,
            listed: BTreeMap::new(),
            libvirt,
            condition: Condition::default(),
            shutdown_failure: None,
            reading: Reading::take([].into_iter()),
            migrations: BTreeMap::new(),
            migrated_this_period: false,
            tasks,
            events,
            survived,
        };
        let running = worker.survey(true)?;
        worker.reading = Reading::take(worker.listed.values());
        Ok((worker, running))
    }

    pub fn run(mut self, inbox: &mpsc::Receiver<Task>) {
        // On multiples of the period, so that every host reports just before the manager's review.
        let next_sample = |worker: &Self| {
            (worker.clock.now() + worker.settings.period / 2)
                .next_beat(worker.settings.period, Duration::ZERO)
        };
        let mut sample_at: Time = next_sample(&self);
        while !self.events.is_closed() {
            match inbox.recv_timeout(sample_at.since(self.clock.now()).min(POLL)) {
                Ok(Task::Command(command)) => self.perform(command),
                Ok(Task::Migrated(vm, outcome, cause)) => {
                    self.migrations.remove(&vm);
                    self.report_trouble(vm, cause);
                    self.emit(HostEvent::Migrated { vm, outcome });
                }
                Err(_) => {}
            }
            let due = self.clock.now() >= sample_at;
            sample_at = if due { next_sample(&self) } else { sample_at };
            // While libvirt is down nothing is reported, so the host neither accepts nor sleeps.
            match self.survey(due) {
                Ok(_) if due => self.sample(),
                Ok(_) => {}
                Err(error) => {
                    tracing::error!("cannot list the domains: {error}");
                    self.reconnect();
                }
            }
        }
    }

    fn reconnect(&mut self) {
        if let Ok(fresh) = Connection::open(&self.settings.libvirt) {
            self.libvirt = fresh;
        }
    }

    fn emit(&self, event: HostEvent) {
        _ = self.events.send(event);
    }

    fn report_trouble(&self, vm: VmId, cause: Option<String>) {
        cause.into_iter().for_each(|cause| self.emit(HostEvent::Trouble { vm, cause }));
    }

    /// Lists the domains, and tells the agent. With `afresh`, it reads every one's XML again.
    fn survey(&mut self, afresh: bool) -> Result<Vec<Arc<Vm>>, LibvirtError> {
        let (mut listed, mut blockers) =
            (BTreeMap::new(), Vec::from_iter(self.shutdown_failure.clone()));
        for handle in self.libvirt.list_all_domains(0)? {
            let name = handle.get_name()?;
            let known = self
                .listed
                .get(&VmId::named(&name))
                .filter(|known| known.handle.get_id() == handle.get_id());
            match known {
                _ if handle.get_id().is_none() => {
                    let waived = self
                        .settings
                        .ignore_shut_off
                        .iter()
                        .any(|waived| *waived == name || waived == "*");
                    blockers.extend((!waived).then(|| {
                        format!("the domain `{name}` is shut off here; see `ignore_shut_off`")
                    }));
                }
                // Both ends list a migrating domain. It is ours only once it has been resumed.
                None if is_arriving(&handle) => {
                    blockers.push(format!("the domain `{name}` is arriving"))
                }
                Some(known) if !afresh || self.migrations.contains_key(&known.vm.id) => {
                    _ = listed.insert(
                        known.vm.id,
                        Listed { handle, domain: known.domain.clone(), vm: known.vm.clone() },
                    );
                }
                _ => _ = self.describe(handle).map(|found| listed.insert(found.vm.id, found))?,
            }
        }
        blockers.extend(
            self.settings
                .power_off
                .is_empty()
                .then(|| "its agent's file has no `power_off` command".into()),
        );
        self.listed = listed;
        let running: Vec<Arc<Vm>> = self.listed.values().map(|listed| listed.vm.clone()).collect();
        self.emit(HostEvent::Inventory(running.clone()));
        if blockers != self.condition.blockers {
            self.condition.blockers = blockers;
            self.emit(HostEvent::Condition(self.condition.clone()));
        }
        Ok(running)
    }

    fn describe(&self, handle: virt::domain::Domain) -> Result<Listed, LibvirtError> {
        let (domain, offers) = (
            Domain::parse(&handle.get_xml_desc(0)?)?,
            self.spec.real.as_ref().map_or(&[][..], |real| &real.offers),
        );
        let overhead = self.settings.host.vm_overhead.unwrap_or(VM_OVERHEAD);
        let vm = domain.on_host(
            self.spec.core_mhz,
            overhead,
            &self.settings.shared_storage,
            offers,
            handle.get_autostart()?,
        );
        Ok(Listed { handle, domain, vm: Arc::new(vm) })
    }

    fn sample(&mut self) {
        let (now, core) = (Reading::take(self.listed.values()), self.spec.core_mhz);
        let mut samples = now.samples_since(&self.reading, core);
        // A migration's own CPU and traffic are no reason for more migrations.
        let was_calm =
            !std::mem::replace(&mut self.migrated_this_period, !self.migrations.is_empty());
        let measured = now.overhead_since(&self.reading, &samples, core).filter(|_| was_calm);
        let fixed =
            self.settings.host.overhead().map(|cpu| Resources { cpu, ..Resources::default() });
        samples.retain(|sample| !self.migrations.contains_key(&sample.vm));
        samples.extend(fixed.or(measured).map(|demand| Sample { vm: VmId::HOST, demand }));
        self.condition.package_power = now.package_power_since(&self.reading);
        self.reading = now;
        self.emit(HostEvent::Condition(self.condition.clone()));
        self.emit(HostEvent::Sampled(samples));
    }

    fn perform(&mut self, command: Command) {
        match command {
            Command::Start { vm, definition } => {
                let failure =
                    self.start(&vm, definition.as_deref()).err().map(|error| error.to_string());
                self.report_trouble(vm.id, failure);
                self.confirm(&vm);
            }
            Command::Receive(vm) => {
                self.migrated_this_period = true;
                self.confirm(&vm);
            }
            Command::Stop(vm) => {
                self.migrations
                    .get(&vm)
                    .into_iter()
                    .for_each(|cancel| cancel.store(true, Ordering::Relaxed));
                // The guest is asked, never forced. The inventory shows when it has gone.
                let failure =
                    self.listed.get(&vm).and_then(|listed| listed.handle.shutdown().err());
                self.report_trouble(vm, failure.map(|error| error.message().into()));
            }
            Command::Migrate { vm, target } => {
                if let Err(error) = self.begin_migration(vm, &target) {
                    _ = self.tasks.send(Task::Migrated(
                        vm,
                        Outcome::Failed,
                        Some(error.to_string()),
                    ));
                }
            }
            Command::PowerOff => {
                self.shutdown_failure =
                    self.power_off().err().map(|error| format!("it did not shut down: {error}"));
                self.shutdown_failure.iter().for_each(|failure| tracing::error!("{failure}"));
                // The agent that carries on knows nothing yet.
                self.condition = Condition::default();
                _ = self.survived.send(());
            }
        }
    }

    fn start(&self, vm: &Vm, definition: Option<&str>) -> Result<(), LibvirtError> {
        let definition = definition.ok_or("it was submitted with no domain XML".to_owned())?;
        if Domain::parse(definition)?.name != *vm.name || self.libvirt.domain(&vm.name)?.is_some() {
            return Err(format!("the name `{}` is taken here, or is not the XML's", vm.name).into());
        }
        let labelled = vm
            .label
            .as_deref()
            .map(|label| crate::metadata::write(definition, label))
            .transpose()?;
        let definition = labelled.as_deref().unwrap_or(definition);
        // What may be recalled is transient, so that it leaves nothing behind to keep this host awake.
        if vm.is_in_gang() || vm.tenure().is_some_and(|tenure| tenure.preemptible) {
            return Ok(virt::domain::Domain::create_xml(&self.libvirt, definition, 0).map(drop)?);
        }
        let domain = virt::domain::Domain::define_xml(&self.libvirt, definition)?;
        Ok(domain.create().map(drop).inspect_err(|_| _ = domain.undefine())?)
    }

    /// Says whether the VM runs here, as soon as libvirt can tell.
    fn confirm(&mut self, vm: &Vm) {
        let running = loop {
            match self.libvirt.runs(&vm.name) {
                Ok(running) => break running,
                Err(_) => {
                    std::thread::sleep(Duration::from_secs(1));
                    self.reconnect();
                }
            }
        };
        if let Ok(Some(handle)) = self.libvirt.domain(&vm.name)
            && running
        {
            let autostart = vm.real.as_ref().is_some_and(|real| real.autostart);
            self.report_trouble(
                vm.id,
                autostart
                    .then(|| handle.set_autostart(true).err())
                    .flatten()
                    .map(|error| error.message().into()),
            );
            self.listed.extend(self.describe(handle).map(|listed| (vm.id, listed)));
        }
        self.emit(HostEvent::Arrived { vm: vm.id, running });
    }

    fn begin_migration(&mut self, vm: VmId, target: &Peer) -> Result<(), LibvirtError> {
        // A device may have been attached since the last sample.
        let listed = self.describe(
            self.listed.get(&vm).ok_or("it no longer runs here".to_owned())?.handle.clone(),
        )?;
        if let Some(cause) = listed
            .vm
            .anchor()
            .or(is_leaving(&listed.handle).then_some("somebody else is migrating it"))
        {
            return Err(cause.to_owned().into());
        }
        let migration = Migration {
            settings: self.settings.clone(),
            name: listed.domain.name,
            peer: target.name.to_string(),
            bandwidth: self
                .settings
                .migration
                .bandwidth
                .unwrap_or(self.spec.network.min(target.network) * 0.5),
            cancel: self.migrations.entry(vm).or_default().clone(),
        };
        self.migrated_this_period = true;
        let tasks = self.tasks.clone();
        std::thread::spawn(move || {
            let (outcome, cause) = migration.run();
            _ = tasks.send(Task::Migrated(vm, outcome, cause));
        });
        Ok(())
    }

    /// Returns only if the host stays up: with `Ok` if it has turned out not to be empty.
    fn power_off(&mut self) -> Result<(), LibvirtError> {
        if !self.survey(false)?.is_empty() || !self.condition.blockers.is_empty() {
            return Ok(());
        }
        let Some((program, arguments)) = self.settings.power_off.split_first() else {
            return Ok(());
        };
        let status = std::process::Command::new(program)
            .args(arguments)
            .status()
            .map_err(|error| format!("cannot run {program}: {error}"))?;
        if !status.success() {
            return Err(format!("{program} failed ({status})").into());
        }
        std::thread::sleep(SHUTDOWN_TIMEOUT);
        Err(format!("{program} succeeded, but the host stayed up").into())
    }
}

fn is_arriving(domain: &virt::domain::Domain) -> bool {
    let early = [sys::VIR_DOMAIN_PAUSED_MIGRATION, sys::VIR_DOMAIN_PAUSED_STARTING_UP];
    domain.get_state().is_ok_and(|(state, reason)| {
        state == sys::VIR_DOMAIN_PAUSED && early.contains(&(reason as u32))
    })
}

/// libvirtd carries on with a migration whose agent has died. Until it ends, nobody can say where
/// the domain is, so the new agent waits for that before it speaks.
fn await_earlier_migrations(libvirt: &Connection, deadline: Duration) -> Result<(), LibvirtError> {
    let deadline = Instant::now() + deadline;
    for domain in libvirt.list_all_domains(sys::VIR_CONNECT_LIST_DOMAINS_ACTIVE)? {
        while is_leaving(&domain) {
            if Instant::now() >= deadline {
                abort_job(&domain);
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
    Ok(())
}
