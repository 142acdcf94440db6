//! What a libvirt domain's XML says about its size, and about where it can run.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use ebb_core::{Label, Mhz, Mib, RealVm, Vm};
use roxmltree::{Document, Node};

/// Far above any real domain's.
pub const DEFINITION_BYTES_MAX: usize = 256 * 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Domain {
    pub name: String,
    pub cores: u32,
    /// The most that it may grow to, whatever its balloon holds now.
    pub memory: Mib,
    /// Its RAM comes from the huge page pool, and not from the host's ordinary memory.
    pub huge_pages: bool,
    /// Its tap devices, while it runs.
    pub interfaces: Vec<String>,
    /// Its `<cpu>` element. Of a running domain, that is the CPU which the guest really has.
    pub cpu: Option<String>,
    /// `kvm` or `qemu`.
    pub kind: String,
    /// Or what is wrong with it.
    pub label: Result<Label, String>,
    needs: Vec<String>,
    anchor: Option<String>,
    files: Vec<PathBuf>,
}

fn child<'a>(node: Node<'a, 'a>, name: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(name))
}

/// libvirt's units: `KB` is 1000 bytes, while `k` and `KiB` are 1024.
fn mib(node: Node) -> Option<Mib> {
    let unit = node.attribute("unit").unwrap_or("KiB").to_lowercase();
    let bytes = match (unit.get(..1)?, unit.get(1..)?) {
        ("b", "" | "yte" | "ytes") => 1.0,
        (prefix, "" | "ib") => 1024_f64.powi("kmgtpe".find(prefix)? as i32 + 1),
        (prefix, "b") => 1000_f64.powi("kmgtpe".find(prefix)? as i32 + 1),
        _ => return None,
    };
    Some(Mib(node.text()?.trim().parse::<u64>().ok()? as f64 * bytes / 1_048_576.0))
}

/// Why this element ties its domain to one host.
fn anchor(node: Node) -> Option<String> {
    let is = |attribute, value| node.attribute(attribute) == Some(value);
    let parent = node.parent_element().map(|parent| parent.tag_name().name());
    let device = || {
        let source = child(node, "source");
        let address = source.and_then(|source| source.first_element_child()).or(source);
        address
            .into_iter()
            .flat_map(|address| address.attributes())
            .map(|part| part.value())
            .collect::<Vec<_>>()
            .join(":")
    };
    Some(match (parent?, node.tag_name().name()) {
        ("devices", "hostdev") => format!("it has the passthrough device {}", device()),
        ("devices", "interface") if is("type", "hostdev") || is("type", "vdpa") => {
            format!("it has the passthrough interface {}", device())
        }
        ("devices", "filesystem") => format!("it shares the host's folder {}", device()),
        ("devices", "shmem") => "it shares memory with the host".into(),
        ("devices", "memory") if is("model", "nvdimm") => "it uses the host's NVDIMM".into(),
        ("tpm", "backend") if is("type", "passthrough") => "it uses the host's TPM".into(),
        ("disk", "source")
            if node.parent().is_some_and(|disk| disk.attribute("type") == Some("nvme")) =>
        {
            "it has a local NVMe disk".into()
        }
        ("memoryBacking", "hugepages") => "it uses huge pages".into(),
        ("cputune", "vcpupin" | "emulatorpin" | "iothreadpin") => {
            "it is pinned to host CPUs".into()
        }
        ("domain", "vcpu") if node.has_attribute("cpuset") => "it is pinned to host CPUs".into(),
        ("domain", "numatune") => "it is pinned to NUMA nodes".into(),
        ("domain", "launchSecurity") => "its memory is encrypted".into(),
        _ => return None,
    })
}

/// What a host must offer for this `<source>`, unless it is a file.
fn need(source: Node) -> Option<String> {
    let attribute = |name| source.attribute(name);
    match source.parent_element()?.tag_name().name() {
        // A running domain shows the bridge of its network too, but that may differ on each host.
        "interface" => {
            attribute("network").map(|name| format!("network {name}")).or(attribute("bridge")
                .or(attribute("dev"))
                .map(|name| format!("interface {name}")))
        }
        "disk" => attribute("pool").map(|name| format!("shared pool {name}")),
        _ => None,
    }
}

impl Domain {
    pub fn parse(xml: &str) -> Result<Self, String> {
        if xml.len() > DEFINITION_BYTES_MAX {
            return Err("the domain XML is over the limit of 256 KiB".into());
        }
        let document = Document::parse(xml)
            .map_err(|error| format!("the domain XML is malformed: {error}"))?;
        let root = Some(document.root_element())
            .filter(|root| root.has_tag_name("domain"))
            .ok_or("the XML is not a libvirt <domain>")?;
        let text = |name| child(root, name).and_then(|node| node.text()).map(str::trim);
        let all = |name| root.descendants().filter(move |node| node.has_tag_name(name));
        let is_disk = |source: &Node| {
            source.parent().is_some_and(|parent| {
                parent.has_tag_name("disk") || parent.has_tag_name("backingStore")
            })
        };
        let files = all("source").filter(is_disk).filter_map(|source| {
            ["file", "dev", "dir"].into_iter().find_map(|key| source.attribute(key))
        });
        let taps =
            all("interface").filter_map(|interface| child(interface, "target")?.attribute("dev"));
        Ok(Self {
            name: text("name").ok_or("the domain has no <name>")?.into(),
            cores: text("vcpu")
                .unwrap_or("1")
                .parse()
                .map_err(|_| "the domain's <vcpu> is not a whole number")?,
            memory: child(root, "memory")
                .and_then(mib)
                .ok_or("the domain has no readable <memory>")?,
            huge_pages: all("hugepages").next().is_some(),
            interfaces: taps.map(String::from).collect(),
            cpu: child(root, "cpu").map(|cpu| xml[cpu.range()].into()),
            kind: root.attribute("type").unwrap_or("kvm").into(),
            label: crate::metadata::read(root),
            needs: all("source").filter_map(need).collect(),
            anchor: root.descendants().find_map(anchor),
            files: files.map(PathBuf::from).collect(),
        })
    }

    /// The VM that this is on a host that has these shared folders and offers.
    pub fn on_host(
        &self,
        core: Mhz,
        overhead: Mib,
        shared_storage: &[PathBuf],
        offers: &[String],
        autostart: bool,
    ) -> Vm {
        let (mut needs, mut anchor) =
            (self.needs.clone(), self.anchor.clone().or(self.label.clone().err()));
        for file in &self.files {
            let is_plain = !file.components().any(|part| part == Component::ParentDir);
            match shared_storage.iter().find(|folder| is_plain && file.starts_with(folder)) {
                Some(folder) => needs.push(storage_offer(folder)),
                None => {
                    _ = anchor.get_or_insert_with(|| {
                        format!("its disk {} is not under `shared_storage`", file.display())
                    })
                }
            }
        }
        if let Some(pool) = needs
            .iter()
            .filter(|need| !offers.contains(need))
            .find_map(|need| need.strip_prefix("shared pool "))
        {
            anchor.get_or_insert_with(|| {
                format!("its storage pool {pool} is not under `shared_storage`")
            });
        }
        self.vm(
            core,
            if self.huge_pages { overhead } else { self.memory + overhead },
            RealVm { needs, anchor, autostart },
        )
    }

    /// The VM to ask for when this domain is submitted. Its disks must be on shared storage.
    pub fn submitted(&self, core: Mhz) -> Vm {
        let needs = self
            .needs
            .iter()
            .cloned()
            .chain(self.files.iter().filter_map(|file| Some(storage_offer(file.parent()?))));
        self.vm(
            core,
            self.memory + crate::settings::VM_OVERHEAD,
            RealVm { needs: needs.collect(), anchor: None, autostart: false },
        )
    }

    fn vm(&self, core: Mhz, memory: Mib, mut real: RealVm) -> Vm {
        real.needs.sort();
        real.needs.dedup();
        let label = self.label.clone().unwrap_or_default().shared();
        Vm {
            label,
            real: Some(Arc::new(real)),
            ..Vm::new(&self.name, self.cores, core * f64::from(self.cores), memory)
        }
    }
}

/// It ends in a slash, so it meets the need of any folder inside it.
pub fn storage_offer(folder: &Path) -> String {
    format!("storage {}", folder.join("").display())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn vm(inside: &str) -> Vm {
        let xml = format!(
            "<domain type='kvm'><name>db</name><memory unit='GiB'>4</memory><currentMemory>1024</currentMemory>{inside}</domain>"
        );
        Domain::parse(&xml).unwrap().on_host(
            Mhz(2000.0),
            Mib(100.0),
            &["/nfs".into()],
            &["shared pool ceph".into()],
            false,
        )
    }

    fn disk(source: &str) -> String {
        format!("<devices><disk type='file'>{source}</disk></devices>")
    }

    #[test]
    fn a_ballooned_guest_counts_at_its_full_size_plus_overhead() {
        let vm = vm("<vcpu current='1'>4</vcpu>");
        assert_eq!((vm.cores, vm.cpu, vm.memory, vm.anchor()), (4, Mhz(8000.0), Mib(4196.0), None));
    }

    #[test]
    fn what_ties_a_guest_to_its_host_is_named() {
        let cases = [
            ("<devices><hostdev type='pci'><source><address bus='0x3b' slot='0x00'/></source></hostdev></devices>".into(), "device 0x3b:0x00"),
            (disk("<source file='/var/lib/db.qcow2'/>"), "/var/lib/db.qcow2"),
            (disk("<source file='/nfs-local/db'/>"), "/nfs-local/db"),
            (disk("<source file='/nfs/../srv/db'/>"), "/nfs/../srv/db"),
            (disk("<source file='/nfs/db'/><backingStore><source file='/srv/base'/></backingStore>"), "/srv/base"),
            (disk("<source pool='default' volume='db'/>"), "pool default"),
            ("<memoryBacking><hugepages><page size='1' unit='G'/></hugepages></memoryBacking>".into(), "huge pages"),
            ("<numatune><memory nodeset='1'/></numatune>".into(), "NUMA"),
            ("<cputune><vcpupin vcpu='0' cpuset='3'/></cputune>".into(), "host CPUs"),
        ];
        for (inside, named) in cases {
            assert!(vm(&inside).anchor().is_some_and(|anchor| anchor.contains(named)), "{inside}");
        }
    }

    #[test]
    fn shared_disks_and_networks_become_needs() {
        let nics = "<devices><interface><source network='lan' bridge='virbr1'/></interface><interface><source bridge='br0'/></interface></devices>";
        let disks = [
            "<source file='/nfs/vms/db'/>",
            "<source protocol='rbd' name='a/b'/>",
            "<source pool='ceph' volume='b'/>",
        ]
        .map(disk);
        let real = vm(&(disks.concat() + nics)).real.unwrap();
        assert_eq!(
            (real.needs.join(", "), &real.anchor),
            ("interface br0, network lan, shared pool ceph, storage /nfs/".into(), &None)
        );
    }

    #[test]
    fn xml_that_is_not_a_domain_is_refused_with_the_cause() {
        for (xml, cause) in [
            ("<domain>\n<name>", "malformed"),
            ("<network/>", "not a libvirt"),
            ("<domain><name>a</name></domain>", "<memory>"),
        ] {
            assert!(Domain::parse(xml).unwrap_err().contains(cause), "{xml}");
        }
    }
}
