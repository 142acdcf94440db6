//! The public API.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::manager::{Manager, Order, OrderError, PlaceError};
use ebb_core::{Vm, VmId};
use ebb_pki::Role;
use ebb_proto::v1::cluster_server::Cluster;
use ebb_proto::{Wire, v1};
use tonic::{Request, Response, Status};

use crate::access::Gate;
use crate::driver::{Driver, Handle};
use crate::{explain, journal, views};

const VMS_MAX: usize = 2_000_000;
/// Keeps a page well under gRPC's limit of 4 MiB a message.
const PAGE_ROWS: usize = 1000;
/// After this, `Place` answers with whatever state the VM is in.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(10);

const DEFINITION_BYTES_MAX: usize = 256 * 1024;
const OPERATORS: &[Role] = &[Role::Operator];
const READERS: &[Role] = &[Role::Reader, Role::Operator];

pub(crate) struct Api(pub Handle, pub Arc<Gate>);

fn order_of(manager: &Manager, verb: &str, subject: &str) -> Result<Order, Status> {
    let host = || manager.find(subject).ok_or_else(|| views::not_found("host", subject));
    Ok(match verb {
        "pause" => Order::Pause,
        "resume" => Order::Resume,
        "cordon" => Order::Cordon(host()?),
        "uncordon" => Order::Uncordon(host()?),
        "drain" => Order::Drain(host()?),
        "wake" => Order::Hold(host()?),
        "release" => Order::Release(host()?),
        "drill" => Order::Drill(host()?),
        "pin" => Order::Pin(VmId::named(subject)),
        "unpin" => Order::Unpin(VmId::named(subject)),
        "approve" => Order::Approve(
            subject.parse().map_err(|_| views::not_found("recommendation", subject))?,
        ),
        _ => return Err(Status::invalid_argument("unknown verb")),
    })
}

fn refusal(error: OrderError, subject: &str) -> Status {
    match error {
        OrderError::NoSuchVm => views::not_found("VM", subject),
        OrderError::NoSuchRecommendation => Status::not_found(error.to_string()),
        _ => Status::failed_precondition(error.to_string()),
    }
}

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
        self.1.admit(&request, OPERATORS)?;
        let mut request = request.into_inner();
        let definition: Option<Arc<str>> = request.definition.take().map(Into::into);
        let vm = Arc::new(Vm::decode(request)?);
        if definition.is_some() != vm.real.is_some()
            || definition.as_ref().is_some_and(|xml| xml.len() > DEFINITION_BYTES_MAX)
        {
            return Err(Status::invalid_argument(
                "`real` and a `definition` of up to 256 KiB must be given together",
            ));
        }
        let submitted = vm.clone();
        let submit = move |driver: &mut Driver, now| {
            if driver.manager.vms().len() >= VMS_MAX {
                return Err(Status::resource_exhausted(format!(
                    "a manager takes at most {VMS_MAX} VMs"
                )));
            }
            let id = submitted.id;
            driver.manager.place(now, submitted, definition).map_err(|error| match error {
                PlaceError::NameTaken(_) => Status::already_exists(error.to_string()),
                PlaceError::Stopping(_) | PlaceError::Observing => {
                    Status::failed_precondition(error.to_string())
                }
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
        self.1.admit(&request, OPERATORS)?;
        let name = request.into_inner().name;
        self.0
            .ask(move |driver, now| {
                driver
                    .manager
                    .remove(now, VmId::named(&name))
                    .map_err(|error| refusal(error, &name))
            })
            .await??;
        Ok(Response::new(v1::StopResponse {}))
    }

    async fn order(
        &self,
        request: Request<v1::OrderRequest>,
    ) -> Result<Response<v1::OrderResponse>, Status> {
        let caller = self
            .1
            .admit(&request, OPERATORS)?
            .map_or("a local user".into(), |holder| holder.subject.to_string());
        let v1::OrderRequest { verb, subject } = request.into_inner();
        let give = move |driver: &mut Driver, now| {
            let order = order_of(&driver.manager, &verb, &subject)?;
            tracing::info!("{caller} orders: {verb} {:.255}", subject.escape_debug().to_string());
            driver.manager.order(now, order).map_err(|error| refusal(error, &subject))
        };
        self.0.ask(give).await??;
        Ok(Response::new(v1::OrderResponse {}))
    }

    async fn list_recommendations(
        &self,
        request: Request<v1::ListRecommendationsRequest>,
    ) -> Result<Response<v1::RecommendationList>, Status> {
        self.1.admit(&request, READERS)?;
        let list = |driver: &mut Driver, _| {
            let manager = &driver.manager;
            let rows = manager.recommendations().map(|advice| v1::Recommendation {
                id: advice.id,
                host: manager.cluster().host(advice.host).spec.name.to_string(),
                action: journal::describe(manager, advice),
            });
            v1::RecommendationList { recommendations: rows.collect() }
        };
        Ok(Response::new(self.0.ask(list).await?))
    }

    async fn explain(
        &self,
        request: Request<v1::ExplainRequest>,
    ) -> Result<Response<v1::Explanation>, Status> {
        self.1.admit(&request, READERS)?;
        let name = request.into_inner().name;
        Ok(Response::new(self.0.ask(move |driver, _| explain::explain(driver, &name)).await??))
    }

    async fn get_status(
        &self,
        request: Request<v1::GetStatusRequest>,
    ) -> Result<Response<v1::Status>, Status> {
        let caller = self.1.admit(&request, READERS)?;
        let mut status = self.0.ask(|driver, now| views::status(driver, now)).await?;
        status.warnings.extend(
            caller
                .iter()
                .chain(self.1.credentials().map(|own| &own.holder))
                .filter_map(|holder| holder.warning()),
        );
        Ok(Response::new(status))
    }

    async fn list_hosts(
        &self,
        request: Request<v1::ListHostsRequest>,
    ) -> Result<Response<Self::ListHostsStream>, Status> {
        self.1.admit(&request, READERS)?;
        let hosts = self
            .0
            .ask(|driver, _| {
                driver
                    .manager
                    .cluster()
                    .hosts()
                    .iter()
                    .map(|host| views::host(driver, host))
                    .collect()
            })
            .await?;
        Ok(pages(hosts, |host| &host.name, |hosts| v1::HostPage { hosts }))
    }

    async fn list_vms(
        &self,
        request: Request<v1::ListVmsRequest>,
    ) -> Result<Response<Self::ListVmsStream>, Status> {
        self.1.admit(&request, READERS)?;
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
