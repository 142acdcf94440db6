//! The public API.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ebb_core::manager::{Manager, Member, Order, OrderError, PlaceError};
use ebb_core::{NameId, Vm, VmId};
use ebb_pki::Role;
use ebb_proto::v1::cluster_server::Cluster;
use ebb_proto::{Wire, v1};
use ebb_sim::LimitsTable;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::access::Gate;
use crate::driver::{Driver, Handle};
use crate::{explain, history, journal, views, web};

const VMS_MAX: usize = 2_000_000;
/// Keeps a job, and the answer about it, under gRPC's limit of 4 MiB a message.
const GANG_MAX: usize = 10_000;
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
        "forget" => Order::Forget(host()?),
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

fn member(mut request: v1::PlaceRequest) -> Result<Member, Status> {
    let definition: Option<Arc<str>> = request.definition.take().map(Into::into);
    let vm = Arc::new(Vm::decode(request)?);
    if definition.is_some() != vm.real.is_some()
        || definition.as_ref().is_some_and(|xml| xml.len() > DEFINITION_BYTES_MAX)
    {
        return Err(Status::invalid_argument(
            "`real` and a `definition` of up to 256 KiB must be given together",
        ));
    }
    Ok((vm, definition))
}

impl Api {
    /// Starts one VM, or the VMs of one job, and says what has become of each.
    async fn start(&self, mut members: Vec<Member>) -> Result<Vec<v1::VmInfo>, Status> {
        let vms: Vec<Arc<Vm>> = members.iter().map(|(vm, _)| vm.clone()).collect();
        let submit = move |driver: &mut Driver, now| {
            if driver.manager.vms().len() + members.len() > VMS_MAX {
                return Err(Status::resource_exhausted(format!(
                    "a manager takes at most {VMS_MAX} VMs"
                )));
            }
            let ids: Vec<VmId> = members.iter().map(|(vm, _)| vm.id).collect();
            let placed = match members.pop_if(|(vm, _)| vm.job().is_none()) {
                Some((vm, definition)) => driver.manager.place(now, vm, definition),
                None => driver.manager.submit(now, members),
            };
            placed.map_err(|error| match error {
                PlaceError::NameTaken(_) | PlaceError::JobTaken(_) => {
                    Status::already_exists(error.to_string())
                }
                PlaceError::Unlike | PlaceError::Claim(_) => {
                    Status::invalid_argument(error.to_string())
                }
                PlaceError::Stopping(_) | PlaceError::Observing => {
                    Status::failed_precondition(error.to_string())
                }
            })?;
            Ok(ids.into_iter().map(|vm| driver.watch(vm)).collect::<Vec<_>>())
        };
        let (verdicts, deadline) = (self.0.ask(submit).await??, Instant::now() + VERDICT_TIMEOUT);
        for verdict in verdicts {
            _ = tokio::time::timeout_at(deadline, verdict).await;
        }
        let describe = move |driver: &mut Driver, _| {
            vms.iter()
                .map(|vm| {
                    views::vm(&driver.manager, vm, driver.manager.vm(vm.id).map(|(_, state)| state))
                })
                .collect()
        };
        self.0.ask(describe).await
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
    type GetHistoryStream = ReceiverStream<Result<v1::HistoryPart, Status>>;

    async fn place(
        &self,
        request: Request<v1::PlaceRequest>,
    ) -> Result<Response<v1::VmInfo>, Status> {
        self.1.admit(&request, OPERATORS)?;
        let mut request = request.into_inner();
        match &mut request.label {
            Some(label) if !label.job.is_empty() => {
                return Err(Status::invalid_argument("a job is started with Submit"));
            }
            Some(label) if !label.tenant.is_empty() => {
                (label.job, label.job_size) = (request.name.clone(), 1)
            }
            _ => {}
        }
        Ok(Response::new(self.start(vec![member(request)?]).await?.remove(0)))
    }

    async fn submit(
        &self,
        request: Request<v1::SubmitRequest>,
    ) -> Result<Response<v1::VmPage>, Status> {
        self.1.admit(&request, OPERATORS)?;
        let v1::SubmitRequest { name, vms } = request.into_inner();
        if name.is_empty() || !(1..=GANG_MAX).contains(&vms.len()) {
            return Err(Status::invalid_argument(format!(
                "a job has a name, and 1 to {GANG_MAX} VMs"
            )));
        }
        let job_size = vms.len() as u32;
        let join = |mut vm: v1::PlaceRequest| {
            vm.label =
                Some(v1::Label { job: name.clone(), job_size, ..vm.label.unwrap_or_default() });
            member(vm)
        };
        Ok(Response::new(v1::VmPage {
            vms: self.start(vms.into_iter().map(join).collect::<Result<_, _>>()?).await?,
        }))
    }

    async fn stop(
        &self,
        request: Request<v1::StopRequest>,
    ) -> Result<Response<v1::StopResponse>, Status> {
        self.1.admit(&request, OPERATORS)?;
        let name = request.into_inner().name;
        self.0
            .ask(move |driver, now| {
                match driver.manager.remove(now, VmId::named(&name)) {
                    Err(OrderError::NoSuchVm) => driver.manager.remove_job(now, NameId::of(&name)),
                    removed => removed,
                }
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

    async fn get_savings(
        &self,
        request: Request<v1::GetSavingsRequest>,
    ) -> Result<Response<v1::Savings>, Status> {
        self.1.admit(&request, READERS)?;
        Ok(Response::new(
            self.0
                .ask(|driver, now| {
                    driver.savings.look(now, &driver.manager, &driver.metered);
                    driver.savings.report(&driver.clock)
                })
                .await?,
        ))
    }

    async fn get_overview(
        &self,
        request: Request<v1::GetOverviewRequest>,
    ) -> Result<Response<v1::Overview>, Status> {
        self.1.admit(&request, READERS)?;
        Ok(Response::new(v1::Overview { html: web::overview(&self.0).await? }))
    }

    async fn get_history(
        &self,
        request: Request<v1::GetHistoryRequest>,
    ) -> Result<Response<Self::GetHistoryStream>, Status> {
        self.1.admit(&request, READERS)?;
        let describe = |driver: &mut Driver, _| {
            let members = || driver.manager.cluster().members();
            let hosts: Vec<v1::HostSpec> = members().map(|host| host.spec.encode()).collect();
            let duties: BTreeMap<_, _> = members()
                .filter(|host| !host.duties.is_empty())
                .map(|host| (&host.spec.name, &host.duties))
                .collect();
            let terms = v1::HistoryPart {
                limits_json: serde_json::json!(LimitsTable::from(driver.manager.config().limits))
                    .to_string(),
                roles_json: serde_json::json!(duties).to_string(),
                has_groups: !driver.site.rules.groups.is_empty(),
                ..Default::default()
            };
            (driver.site.history.clone(), hosts, terms)
        };
        let (folder, hosts, terms) = self.0.ask(describe).await?;
        let days =
            folder.and_then(|folder| history::days(&folder).ok()).filter(|days| !days.is_empty());
        let days = days.ok_or_else(|| {
            Status::not_found(
                "the manager has no history yet; it records one at each review in observe mode, beside a store that is a file or in the folder that `history` names",
            )
        })?;
        let (sender, parts) = tokio::sync::mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let send = |part| sender.blocking_send(part).ok();
            send(Ok(terms))?;
            hosts.chunks(PAGE_ROWS).try_for_each(|hosts| {
                send(Ok(v1::HistoryPart { hosts: hosts.into(), ..Default::default() }))
            })?;
            days.into_iter().try_for_each(|(day, path)| match std::fs::read(path) {
                Ok(bytes) => bytes.chunks(1 << 20).try_for_each(|data| {
                    send(Ok(v1::HistoryPart { day, data: data.into(), ..Default::default() }))
                }),
                Err(error) => send(Err(error.into())),
            })
        });
        Ok(Response::new(ReceiverStream::new(parts)))
    }

    async fn list_tenants(
        &self,
        request: Request<v1::ListTenantsRequest>,
    ) -> Result<Response<v1::TenantList>, Status> {
        self.1.admit(&request, READERS)?;
        Ok(Response::new(
            self.0
                .ask(|driver, now| driver.manager.statement(now))
                .await?
                .map(Into::into)
                .unwrap_or_default(),
        ))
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
                driver.manager.cluster().members().map(|host| views::host(driver, host)).collect()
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
