//! Builds SCHEDULER_DRIVER_ACTION documents. Ids are positions.

/// It has a GiB for each core, and uses half of its CPU.
#[derive(Clone, Default)]
pub struct Vm {
    pub cores: f64,
    /// `None` while it is pending.
    pub host: Option<usize>,
    pub resched: bool,
    /// By default every host.
    pub allowed: Option<Vec<usize>>,
    pub template: &'static str,
    pub user_template: &'static str,
    pub requirements: &'static str,
}

/// One cluster, with a shared datastore 0 and a local one 1 of 1,000 MB, and one lease of network 7.
pub struct Cloud {
    hosts: usize,
    cores: u32,
    vms: Vec<Vm>,
    pub groups: String,
    pub drs: &'static str,
}

fn ids(ids: impl Iterator<Item = usize>) -> String {
    ids.map(|id| format!("<ID>{id}</ID>")).collect()
}

impl Cloud {
    pub fn new(hosts: usize, cores: u32, vms: Vec<Vm>) -> Self {
        Self { hosts, cores, vms, groups: String::new(), drs: "" }
    }

    fn host(&self, id: usize) -> String {
        let here = || self.vms.iter().enumerate().filter(move |(_, vm)| vm.host == Some(id));
        let (used, cores): (f64, _) =
            (here().fold(0.0, |sum, (_, vm)| sum + vm.cores), f64::from(self.cores));
        format!(
            "<HOST><ID>{id}</ID><STATE>2</STATE><CLUSTER_ID>100</CLUSTER_ID><HOST_SHARE><MEM_USAGE>{}</MEM_USAGE><CPU_USAGE>{}</CPU_USAGE>\
             <TOTAL_CPU>{3}</TOTAL_CPU><MAX_MEM>{}</MAX_MEM><MAX_CPU>{3}</MAX_CPU><DATASTORES><FREE_DISK>1000</FREE_DISK></DATASTORES></HOST_SHARE>\
             <VMS>{4}</VMS><MONITORING><CAPACITY><USED_CPU>{5}</USED_CPU></CAPACITY></MONITORING></HOST>\n",
            used * 1_048_576.0,
            used * 100.0,
            cores * 1_048_576.0,
            cores * 100.0,
            ids(here().map(|(id, _)| id)),
            used * 50.0,
        )
    }

    pub fn xml(&self) -> String {
        let vm = |(id, vm): (usize, &Vm)| {
            let (state, lcm) = if vm.host.is_some() { (3, 3) } else { (1, 0) };
            let history = vm
                .host
                .map(|host| {
                    format!("<HISTORY><SEQ>0</SEQ><HID>{host}</HID><DS_ID>0</DS_ID></HISTORY>")
                })
                .unwrap_or_default();
            format!(
                "<VM><ID>{id}</ID><STATE>{state}</STATE><LCM_STATE>{lcm}</LCM_STATE><RESCHED>{}</RESCHED><MONITORING><CPU>{}</CPU></MONITORING>\
                 <TEMPLATE><CPU><![CDATA[{}]]></CPU><MEMORY><![CDATA[{}]]></MEMORY>{}</TEMPLATE><USER_TEMPLATE>{}</USER_TEMPLATE><HISTORY_RECORDS>{history}</HISTORY_RECORDS></VM>\n",
                u8::from(vm.resched),
                if vm.host.is_some() { vm.cores * 50.0 } else { 0.0 },
                vm.cores,
                vm.cores * 1024.0,
                vm.template,
                vm.user_template,
            )
        };
        let requirement = |(id, vm): (usize, &Vm)| {
            let hosts =
                ids(vm.allowed.clone().unwrap_or_else(|| (0..self.hosts).collect()).into_iter());
            format!(
                "<VM><ID>{id}</ID><HOSTS>{hosts}</HOSTS><DATASTORES><ID>0</ID><ID>1</ID></DATASTORES>{}</VM>\n",
                vm.requirements
            )
        };
        let datastore = |(id, shared)| {
            format!(
                "<DATASTORE><ID>{id}</ID><CLUSTERS><ID>100</ID></CLUSTERS><FREE_MB>1000</FREE_MB><TEMPLATE><SHARED>{shared}</SHARED></TEMPLATE></DATASTORE>"
            )
        };
        format!(
            "<SCHEDULER_DRIVER_ACTION><VM_POOL>{}</VM_POOL><HOST_POOL>{}</HOST_POOL><DATASTORE_POOL>{}</DATASTORE_POOL>\
             <VNET_POOL><VNET><ID>7</ID><CLUSTERS><ID>100</ID></CLUSTERS><USED_LEASES>4</USED_LEASES><AR_POOL><AR><SIZE>5</SIZE></AR></AR_POOL></VNET></VNET_POOL>\
             <VM_GROUP_POOL>{}</VM_GROUP_POOL><CLUSTER_POOL><CLUSTER><ID>100</ID><TEMPLATE><ONE_DRS>{}</ONE_DRS></TEMPLATE></CLUSTER></CLUSTER_POOL>\
             <REQUIREMENTS>{}</REQUIREMENTS></SCHEDULER_DRIVER_ACTION>",
            self.vms.iter().enumerate().map(vm).collect::<String>(),
            (0..self.hosts).map(|id| self.host(id)).collect::<String>(),
            [(0, "YES"), (1, "NO")].map(datastore).concat(),
            self.groups,
            self.drs,
            self.vms.iter().enumerate().map(requirement).collect::<String>(),
        )
    }
}
