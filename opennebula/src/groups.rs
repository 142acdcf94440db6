//! VM groups. oned leaves them wholly to the driver.

use std::collections::{BTreeMap, BTreeSet};

use crate::cloud::Id;
use crate::xml::{DriverError, Element};

#[derive(Default)]
struct Role {
    vms: Vec<Id>,
    /// Empty allows any.
    only_hosts: BTreeSet<Id>,
    never_hosts: BTreeSet<Id>,
    /// Roles, perhaps itself, whose VMs share one host with its own, or never share one.
    with: BTreeSet<usize>,
    apart: BTreeSet<usize>,
}

#[derive(Default)]
pub(crate) struct Groups {
    roles: Vec<Role>,
    role_of: BTreeMap<Id, usize>,
}

impl Groups {
    pub fn read(root: Element) -> Result<Self, DriverError> {
        let mut groups = Self::default();
        for group in root.all("VM_GROUP_POOL/VM_GROUP") {
            let mut by_name = BTreeMap::new();
            for role in group.all("ROLES/ROLE") {
                let index = groups.roles.len();
                let own =
                    |policy| role.says("POLICY", policy).then_some(index).into_iter().collect();
                by_name.insert(role.text("NAME").unwrap_or_default(), index);
                let (only_hosts, never_hosts) =
                    (role.ids("HOST_AFFINED")?, role.ids("HOST_ANTI_AFFINED")?);
                groups.roles.push(Role {
                    vms: role.ids("VMS")?,
                    only_hosts,
                    never_hosts,
                    with: own("AFFINED"),
                    apart: own("ANTI_AFFINED"),
                });
                groups.role_of.extend(groups.roles[index].vms.iter().map(|&vm| (vm, index)));
            }
            for (path, together) in [("TEMPLATE/AFFINED", true), ("TEMPLATE/ANTI_AFFINED", false)] {
                for list in group.all(path).into_iter().filter_map(Element::content) {
                    let listed: Vec<usize> = list
                        .split(',')
                        .filter_map(|name| by_name.get(name.trim()).copied())
                        .collect();
                    for &index in &listed {
                        let role = &mut groups.roles[index];
                        if together {
                            role.with.extend(&listed)
                        } else {
                            role.apart.extend(listed.iter().filter(|&&other| other != index))
                        }
                    }
                }
            }
        }
        Ok(groups)
    }

    /// This VM, and all that must share its host.
    pub fn companions(&self, vm: Id) -> BTreeSet<Id> {
        let (mut seen, mut next) =
            (BTreeSet::new(), Vec::from_iter(self.role_of.get(&vm).copied()));
        while let Some(role) = next.pop() {
            next.extend(self.roles[role].with.iter().filter(|&&other| seen.insert(other)));
        }
        seen.into_iter()
            .flat_map(|role: usize| self.roles[role].vms.iter().copied())
            .chain([vm])
            .collect()
    }

    pub fn allow(&self, vm: Id, host: Id, residents: &[Id]) -> bool {
        let Some(role) = self.role_of.get(&vm).map(|&role| &self.roles[role]) else { return true };
        let clashes = |other: &Id| {
            *other != vm && self.role_of.get(other).is_some_and(|other| role.apart.contains(other))
        };
        (role.only_hosts.is_empty() || role.only_hosts.contains(&host))
            && !role.never_hosts.contains(&host)
            && (role.apart.is_empty() || !residents.iter().any(clashes))
    }
}
