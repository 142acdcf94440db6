//! Three libvirtd hosts with real QEMU guests, their BMCs, and a manager, all over mutual TLS.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use crate::common::{Daemon, Scratch, eventually};

pub const PASSWORD: &str = "s3cret-of-the-bmc";
pub const HOSTS: [u32; 3] = [1, 2, 3];

/// Guests are emulated, and two beds at once would starve each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
pub enum Bmc {
    Ipmi,
    Redfish,
}

pub struct Bed {
    pub scratch: Scratch,
    bmc: Bmc,
    manager: Option<Daemon>,
    bmcs: Vec<Daemon>,
    _turn: MutexGuard<'static, ()>,
}

fn text(output: Output) -> Result<String, String> {
    let [out, errors] = [output.stdout, output.stderr]
        .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    if output.status.success() { Ok(out) } else { Err(out + &errors) }
}

impl Bed {
    /// The hosts are on, with no agents yet.
    pub fn new(bmc: Bmc) -> Self {
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let assets = PathBuf::from(std::env::var_os("EBB_BED").unwrap_or("/tmp/ebb-bed".into()));
        assert!(
            assets.join("ready").exists(),
            "first run tests/libvirt/install.sh {}",
            assets.display()
        );
        let scratch = Scratch::new();
        std::os::unix::fs::symlink(assets, scratch.path("assets")).unwrap();
        std::fs::copy(env!("CARGO_BIN_EXE_ebb"), scratch.path("ebb")).unwrap();
        std::fs::copy(
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libvirt/hosts.sh"),
            scratch.path("hosts.sh"),
        )
        .unwrap();
        scratch.write("password", PASSWORD).write("bmc.log", "").run("certs init h1 h2 h3", 0);

        let mut bed = Self { scratch, bmc, manager: None, bmcs: Vec::new(), _turn: turn };
        bed.hosts("up").unwrap();
        HOSTS.into_iter().for_each(|host| _ = bed.hosts(&format!("on {host}")).unwrap());
        bed.bmcs = if bmc == Bmc::Ipmi {
            HOSTS.map(|host| bed.start_ipmi(host)).into()
        } else {
            bed.start_redfish()
        };
        HOSTS.into_iter().for_each(|host| {
            _ = eventually("libvirtd answers", || bed.virsh(host, "hostname").ok())
        });
        bed
    }

    fn path(&self, name: &str) -> String {
        self.scratch.path(name).display().to_string()
    }

    fn script(&self, arguments: &str) -> Command {
        let mut command = Command::new(self.path("hosts.sh"));
        command.args(arguments.split_whitespace()).current_dir(self.path(""));
        command
    }

    pub fn hosts(&self, arguments: &str) -> Result<String, String> {
        text(self.script(arguments).output().unwrap())
    }

    pub fn is_on(&self, host: u32) -> bool {
        self.hosts(&format!("is-on {host}")).is_ok()
    }

    fn spawn(&self, log: &str, arguments: &str) -> Daemon {
        Daemon::spawn(self.script(&format!("in-manager-network {arguments}")), &self.scratch, log)
    }

    fn start_ipmi(&self, host: u32) -> Daemon {
        let lan = format!(
            "name \"h{host}\"\nset_working_mc 0x20\nstartlan 1\naddr 127.0.0.1 623{host}\npriv_limit admin\nallowed_auths_admin md5\n\
             guid a123456789abcdefa123456789abcdef\nendlan\nuser 2 true \"admin\" \"{PASSWORD}\" admin 10 md5\n\
             chassis_control \"{} chassis {host}\"\n",
            self.path("hosts.sh")
        );
        let controller = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02 persist_sdr\nmc_enable 0x20\n";
        self.scratch
            .write(&format!("bmc{host}/lan"), lan)
            .write(&format!("bmc{host}/emu"), controller);
        self.spawn(
            &format!("bmc{host}.log"),
            &format!("ipmi_sim -n -c bmc{host}/lan -f bmc{host}/emu -s bmc{host}"),
        )
    }

    fn start_redfish(&self) -> Vec<Daemon> {
        let systems = HOSTS.map(|host| format!("{{'uuid': '00000000-0000-4000-8000-00000000000{host}', 'name': 'h{host}', 'power_state': 'On', 'external_notifier': False, 'nics': []}}"));
        let settings = format!(
            "SUSHY_EMULATOR_STATE_DIR = '{}'\nSUSHY_EMULATOR_FAKE_SYSTEMS = [{}]\n",
            self.path("sushy"),
            systems.join(", ")
        );
        self.scratch.write("sushy.conf", settings).write("redfish.py", include_str!("redfish.py"));
        vec![
            self.start_sushy("-p 8000"),
            self.spawn("redfish.log", &format!("python3 redfish.py {}", self.path("hosts.sh"))),
        ]
    }

    pub fn start_sushy(&self, options: &str) -> Daemon {
        let emulator = "assets/sushy/bin/sushy-emulator --fake -i 127.0.0.1";
        self.spawn(
            "sushy.log",
            &format!("{emulator} {options} --config {}", self.path("sushy.conf")),
        )
    }

    pub fn libvirt_uri(&self, host: u32) -> String {
        format!("qemu+unix:///system?socket={}", self.path(&format!("h{host}/sock/libvirt-sock")))
    }

    pub fn virsh(&self, host: u32, arguments: &str) -> Result<String, String> {
        let mut virsh = Command::new("virsh");
        text(
            virsh
                .args(["-q", "-c", &self.libvirt_uri(host)])
                .args(arguments.split_whitespace())
                .current_dir(self.path(""))
                .output()
                .unwrap(),
        )
    }

    /// Starts or restarts every agent, with these lines under `[migration]`. A host has one core.
    pub fn start_agents(&self, migration: &str) {
        self.start_agents_with("", "", migration);
    }

    /// Likewise, with lines for the top of the file and for `[host]`.
    pub fn start_agents_with(&self, top: &str, hardware: &str, migration: &str) {
        for host in HOSTS {
            let file = format!(
                "manager = '10.77.0.254:7460'\ntls = 'certs/agent-h{host}'\nlibvirt = '{}'\nperiod = '1s'\npower_off = ['touch', '/run/shut-down']\n\
                 ignore_shut_off = ['template']\n{top}\n[host]\ncores = 1\ncore_mhz = 1000\nmemory = '4GiB'\noverhead_mhz = 10\nidle_watts = 100\npeak_watts = 150\n\
                 sleep_watts = 7\nboot = '5s'\n{hardware}\n[migration]\npeer_uri = 'qemu+tls://{{host}}/system'\n{migration}\n",
                self.libvirt_uri(host)
            );
            let restarts = self.scratch.path(&format!("h{host}.toml")).exists();
            self.scratch.write(&format!("h{host}.toml"), file);
            if restarts && self.is_on(host) {
                self.kill_agent(host);
            }
        }
    }

    /// With SIGKILL. Its host starts another.
    pub fn kill_agent(&self, host: u32) {
        let flag = format!("h{host}/kill-agent");
        self.scratch.write(&flag, "");
        eventually("the agent is killed", || (!self.scratch.path(&flag).exists()).then_some(()));
    }

    /// Kills any manager with SIGKILL, and starts one with these lines. h1 holds storage.
    pub fn start_manager(&mut self, settings: &str) {
        self.manager = None;
        let host = |host: u32| {
            let driver = match self.bmc {
                Bmc::Ipmi => format!(
                    "driver = 'ipmi', address = '127.0.0.1', port = 623{host}, cipher_suite = 3"
                ),
                Bmc::Redfish => format!(
                    "driver = 'redfish', url = 'http://127.0.0.1:8000/redfish/v1/Systems/00000000-0000-4000-8000-00000000000{host}'"
                ),
            };
            let roles = if host == 1 { "'storage'" } else { "" };
            format!(
                "[[hosts]]\nname = 'h{host}'\nroles = [{roles}]\npower = [{{ {driver}, user = 'admin', password_file = 'password' }}]\n"
            )
        };
        let limits = "[limits]\nspare_hosts = 0\nvm_rest = '2s'\nmin_awake = '5s'";
        let file = format!(
            "listen = '10.77.0.254:7460'\ntls = 'certs/manager'\nstore = 'ebb.db'\nperiod = '1s'\n{settings}\n{limits}\n{}",
            HOSTS.map(host).concat()
        );
        self.scratch.write("manager.toml", file);
        self.manager = Some(self.spawn("manager.log", "./ebb manager --config manager.toml"));
        eventually("the manager answers", || self.ebb("status").ok());
    }

    pub fn kill_manager(&mut self) {
        self.manager = None;
    }

    /// Runs a command as the operator.
    pub fn ebb(&self, arguments: &str) -> Result<String, String> {
        let mut command = self.script(&format!("in-manager-network ./ebb {arguments}"));
        text(
            command
                .env("EBB_MANAGER", "10.77.0.254:7460")
                .env("EBB_TLS", "certs/operator-admin")
                .output()
                .unwrap(),
        )
    }

    /// A field of the row with this name, in `ebb hosts` or `ebb vms`.
    pub fn field(&self, list: &str, name: &str, field: &str) -> Option<Value> {
        let all: Value = serde_json::from_str(&self.ebb(&format!("{list} --json")).ok()?).unwrap();
        Some(all[list].as_array()?.iter().find(|row| row["name"] == name)?[field].clone())
    }

    pub fn await_host(&self, host: u32, state: &str) {
        eventually(&format!("h{host} is {state}"), || {
            (self.field("hosts", &format!("h{host}"), "state")? == state).then_some(())
        });
    }

    pub fn await_explanation(&self, name: &str, phrase: &str) {
        eventually(&format!("{name} is explained by `{phrase}`"), || {
            self.ebb(&format!("explain {name}")).ok().filter(|text| text.contains(phrase))
        });
    }

    /// Writes `vmN.xml`, with these further devices.
    pub fn describe_guest(&self, guest: u32, devices: &str) -> String {
        let (kernel, initrd) = (self.path("assets/vmlinuz"), self.path("assets/initrd"));
        let xml = format!(
            "<domain type='qemu'><name>vm{guest}</name><memory unit='MiB'>160</memory><vcpu>1</vcpu><features><acpi/></features>\
             <cpu mode='custom' check='none'><model>qemu64</model></cpu>\
             <os><type arch='x86_64' machine='pc'>hvm</type><kernel>{kernel}</kernel><initrd>{initrd}</initrd><cmdline>quiet address=10.77.0.10{guest}</cmdline></os>\
             <devices><controller type='usb' model='none'/><memballoon model='none'/>{devices}\
             <interface type='bridge'><source bridge='br0'/><model type='virtio'/><driver name='qemu'/></interface></devices></domain>"
        );
        self.scratch.write(&format!("vm{guest}.xml"), &xml);
        xml
    }

    /// Starts a guest behind Ebb's back, with autostart, and gives its boot id.
    pub fn boot_guest(&self, guest: u32, host: u32, devices: &str) -> String {
        self.describe_guest(guest, devices);
        for command in [
            format!("define vm{guest}.xml"),
            format!("autostart vm{guest}"),
            format!("start vm{guest}"),
        ] {
            self.virsh(host, &command).unwrap();
        }
        self.boot_id(guest)
    }

    pub fn in_guest(&self, guest: u32, line: &str) -> Option<String> {
        let mut shell = self.script("in-manager-network sh -c");
        let piped =
            format!("echo \"$0; exit\" | timeout 10 assets/busybox nc -w 2 10.77.0.10{guest} 23");
        text(shell.arg(piped).arg(line).output().unwrap()).ok()
    }

    pub fn boot_id(&self, guest: u32) -> String {
        eventually("the guest answers", || {
            self.in_guest(guest, "cat /proc/sys/kernel/random/boot_id").filter(|id| id.len() == 36)
        })
    }

    /// The hosts whose libvirtd has this guest in this state, or with `all`, in any.
    pub fn hosts_with(&self, guest: u32, state: &str) -> Vec<u32> {
        let lists = |host: &u32| {
            self.is_on(*host)
                && self
                    .virsh(*host, &format!("list --name --{state}"))
                    .is_ok_and(|names| names.contains(&format!("vm{guest}")))
        };
        HOSTS.into_iter().filter(lists).collect()
    }

    /// Waits until one host runs the guest, no other so much as defines it, and Ebb knows which.
    pub fn await_sole_home(&self, guest: u32, boot_id: &str) -> u32 {
        let name = format!("vm{guest}");
        let host = eventually(&format!("{name} runs once, and Ebb knows where"), || {
            let [host] = self.hosts_with(guest, "state-running")[..] else { return None };
            let known = self.field("vms", &name, "state")? == "running"
                && self.field("vms", &name, "host")? == format!("h{host}");
            (known
                && self.hosts_with(guest, "all") == [host]
                && self.hosts_with(guest, "autostart") == [host])
            .then_some(host)
        });
        assert_eq!(self.boot_id(guest), boot_id, "{name} has restarted");
        host
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["manager.log", "h1.log", "h2.log", "h3.log", "redfish.log"] {
                let text = std::fs::read_to_string(self.scratch.path(log)).unwrap_or_default();
                eprintln!(
                    "--- {log}\n{}",
                    text.lines()
                        .skip(text.lines().count().saturating_sub(25))
                        .collect::<Vec<_>>()
                        .join("\n")
                );
            }
        }
        (self.manager, self.bmcs) = (None, Vec::new());
        _ = self.hosts("down");
    }
}
