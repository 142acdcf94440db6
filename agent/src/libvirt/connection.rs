//! A connection that closes itself, and the calls that the `virt` crate lacks or gets wrong.

use std::ffi::CString;
use std::ops::Deref;
use std::ptr::null;

use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::{Error, ErrorNumber};
use virt::sys;

pub(super) struct Connection(Connect);

impl Connection {
    pub fn open(uri: &str) -> Result<Self, Error> {
        // Otherwise libvirt prints each error too, the expected ones included.
        virt::error::clear_error_callback();
        Connect::open(Some(uri)).map(Self)
    }

    /// `None` if there is no such domain.
    pub fn domain(&self, name: &str) -> Result<Option<Domain>, Error> {
        match Domain::lookup_by_name(self, name) {
            Err(error) if error.code() == ErrorNumber::NoDomain => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn runs(&self, name: &str) -> Result<bool, Error> {
        self.domain(name)?.map_or(Ok(false), |domain| domain.is_active())
    }

    /// Fails, naming the missing features, unless this host's hypervisor can give a guest this CPU.
    #[allow(unsafe_code)]
    pub fn check_cpu(&self, cpu: &str, kind: &str) -> Result<(), super::LibvirtError> {
        let [cpu, kind] = [cpu, kind].map(|text| CString::new(text).unwrap_or_default());
        let flags = sys::VIR_CONNECT_COMPARE_CPU_FAIL_INCOMPATIBLE;
        // SAFETY: the connection is open, both strings outlive the call, and null asks for a default.
        let result = unsafe {
            sys::virConnectCompareHypervisorCPU(
                self.as_ptr(),
                null(),
                null(),
                null(),
                kind.as_ptr(),
                cpu.as_ptr(),
                flags,
            )
        };
        if result < 0 { Err(Error::last_error().into()) } else { Ok(()) }
    }
}

impl Deref for Connection {
    type Target = Connect;

    fn deref(&self) -> &Connect {
        &self.0
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        _ = self.0.close();
    }
}

/// Asks for the domain's migration to be cancelled. It is harmless if there is none.
#[allow(unsafe_code)]
pub(super) fn abort_job(domain: &Domain) {
    // SAFETY: `domain` holds a reference to this pointer for the whole call.
    unsafe { sys::virDomainAbortJob(domain.as_ptr()) };
}

/// Whether the domain is migrating away, whoever began it. `Domain::get_job_stats` of virt 0.4
/// makes a `Vec` from the null that libvirt returns when there is no job.
#[allow(unsafe_code)]
pub(super) fn is_leaving(domain: &Domain) -> bool {
    let (mut kind, mut fields, mut count, mut operation) = (0, std::ptr::null_mut(), 0, 0);
    // SAFETY: libvirt fills in `fields` and `count` together, and is given both back to free.
    unsafe {
        sys::virDomainGetJobStats(domain.as_ptr(), &mut kind, &mut fields, &mut count, 0);
        if !fields.is_null() {
            sys::virTypedParamsGetInt(fields, count, c"operation".as_ptr(), &mut operation);
            sys::virTypedParamsFree(fields, count);
        }
    }
    operation as u32 == sys::VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT
}
