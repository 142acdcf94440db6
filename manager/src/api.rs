//! The public API.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::manager::PlaceError;
use ebb_core::{Vm, VmId};
use ebb_proto::v1::cluster_server::Cluster;
use ebb_proto::{Wire, v1};
use tonic::{Request, Response, Status};

use crate::driver::{Driver, Handle};
use crate::views;

const VMS_MAX: usize = 2_000_000;
/// Keeps a page well under gRPC's limit of 4 MiB a message.
const PAGE_ROWS: usize = 1000;
/// After this, `Place` answers with whatever state the VM is in.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Api(pub Handle);

type Pages<T> = tokio_stream::Iter<std::vec::IntoIter<Result<T, Status>>>;

fn pages<R: Clone, P>(
    mut rows: Vec<R>,
    name: fn(&R) -> &str,
    page: fn(Vec<R>) -> P,
) -> Response<Pages<P>> {
    rows.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    let pages: Vec<_> = rows.chunks(PAGE_ROWS).map(|rows| Ok(page(rows.to_vec()))).collect();
    Response::new(tokio_stream::iter(pages))
}

#[tonic::async_trait]
impl Cluster for Api {
    type ListHostsStream = Pages<v1::HostPage>;
    type ListVmsStream = Pages<v1::VmPage>;

    async fn place(
        &self,
        request: Request<v1::PlaceRequest>,
    ) -> Result<Response<v1::VmInfo>, Status> {
        let vm = Arc::new(Vm::decode(request.into_inner())?);
        let submitted = vm.clone();
        let submit = move |driver: &mut Driver, now| {
            if driver.manager.vms().len() >= VMS_MAX {
                return Err(Status::resource_exhausted(format!(
                    "a manager takes at most {VMS_MAX} VMs"
                )));
            }
            let id = submitted.id;
            driver.manager.place(now, submitted).map_err(|error| match error {
                PlaceError::NameTaken(_) => Status::already_exists(error.to_string()),
                PlaceError::Stopping(_) => Status::failed_precondition(error.to_string()),
            })?;
            Ok(driver.watch(id))
        };
        let verdict = self.0.ask(submit).await??;
        _ = tokio::time::timeout(VERDICT_TIMEOUT, verdict).await;
        let describe = move |driver: &mut Driver, _| {
            views::vm(&driver.manager, &vm, driver.manager.vm(vm.id).map(|(_, state)| state))
        };
        Ok(Response::new(self.0.ask(describe).await?))
    }

    async fn stop(
        &self,
        request: Request<v1::StopRequest>,
    ) -> Result<Response<v1::StopResponse>, Status> {
        let name = request.into_inner().name;
        let vm = VmId::named(&name);
        match self.0.ask(move |driver, now| driver.manager.remove(now, vm)).await? {
            true => Ok(Response::new(v1::StopResponse {})),
            false => Err(Status::not_found(format!(
                "there is no VM named `{}`",
                name.escape_debug().take(255).collect::<String>()
            ))),
        }
    }

    async fn get_status(
        &self,
        _: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        Ok(Response::new(self.0.ask(|driver, now| views::status(driver, now)).await?))
    }

    async fn list_hosts(
        &self,
        _: Request<v1::ListHostsRequest>,
    ) -> Result<Response<Self::ListHostsStream>, Status> {
        let hosts = self
            .0
            .ask(|driver, _| driver.manager.cluster().hosts().iter().map(views::host).collect())
            .await?;
        Ok(pages(hosts, |host| &host.name, |hosts| v1::HostPage { hosts }))
    }

    async fn list_vms(
        &self,
        _: Request<v1::ListVmsRequest>,
    ) -> Result<Response<Self::ListVmsStream>, Status> {
        let list = |driver: &mut Driver, _| {
            driver
                .manager
                .vms()
                .map(|(vm, state)| views::vm(&driver.manager, vm, Some(state)))
                .collect()
        };
        Ok(pages(self.0.ask(list).await?, |vm| &vm.name, |vms| v1::VmPage { vms }))
    }
}
