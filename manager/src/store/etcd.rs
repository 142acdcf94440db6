//! A store in etcd. Managers elect a leader there, and each write holds only while its writer leads.

use std::time::Duration;

use etcd_client::{
    Certificate, Client, Compare, CompareOp, ConnectOptions, DeleteOptions, GetOptions, Identity,
    TlsOptions, Txn, TxnOp,
};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::location::EtcdAddress;
use super::{Batch, Entries, StoreError};

/// The least that etcd grants by default, and about how long a dead leader is waited for.
const LEASE: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Under etcd's defaults of 128 operations and 1.5 MiB a transaction.
const OPERATIONS_MAX: usize = 120;
const BYTES_MAX: usize = 1 << 20;
const KEYS_PER_PAGE: i64 = 2000;

impl From<etcd_client::Error> for StoreError {
    fn from(error: etcd_client::Error) -> Self {
        Self::Etcd(error.to_string())
    }
}

async fn in_time<T>(
    call: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T, StoreError> {
    Ok(timeout(CALL_TIMEOUT, call)
        .await
        .map_err(|_| StoreError::Etcd("no answer in time".into()))??)
}

async fn connect(address: &EtcdAddress) -> Result<Client, StoreError> {
    let mut options = ConnectOptions::new()
        .with_connect_timeout(LEASE)
        .with_keep_alive(CALL_TIMEOUT * 2, CALL_TIMEOUT);
    if let Some(folder) = &address.tls {
        let [authority, certificate, key] =
            ["ca.pem", "cert.pem", "key.pem"].map(|name| std::fs::read(folder.join(name)));
        options = options.with_tls(
            TlsOptions::new()
                .ca_certificate(Certificate::from_pem(authority?))
                .identity(Identity::from_pem(certificate?, key?)),
        );
    }
    in_time(Client::connect(&address.endpoints, Some(options))).await
}

/// The entries, and a large batch that was committed but not yet wholly applied to them.
async fn load(client: &Client, prefix: &str) -> Result<(Entries, Batch), StoreError> {
    let (mut kv, mut all, mut revision) =
        (client.kv_client().max_decoding_message_size(usize::MAX), Entries::new(), 0);
    let (root, end) = (format!("{prefix}/store/"), format!("{prefix}/store0"));
    loop {
        let from = all.last_key_value().map_or(root.clone(), |(last, _)| format!("{root}{last}\0"));
        let page = in_time(
            kv.get(
                from,
                Some(
                    GetOptions::new()
                        .with_range(&*end)
                        .with_limit(KEYS_PER_PAGE)
                        .with_revision(revision),
                ),
            ),
        )
        .await?;
        revision = if revision == 0 {
            page.header().map_or(0, |header| header.revision())
        } else {
            revision
        };
        for entry in page.kvs() {
            all.insert(entry.key_str()?[root.len()..].into(), entry.value().into());
        }
        if !page.more() {
            break;
        }
    }
    let (is_committed, mut entries, mut staged) =
        (all.contains_key("staged/committed"), Entries::new(), Batch::new());
    for (key, value) in all {
        match key.split_once('/') {
            Some(("data", key)) => _ = entries.insert(key.into(), value),
            Some(("staged", change)) if is_committed => match change.split_once('/') {
                Some((verb, key)) => {
                    _ = staged.insert(key.into(), (verb == "put").then_some(value))
                }
                None => continue,
            },
            _ => {}
        }
    }
    super::apply(&mut entries, staged.clone());
    Ok((entries, staged))
}

pub(super) async fn read(address: &EtcdAddress) -> Result<Entries, StoreError> {
    Ok(load(&connect(address).await?, &address.prefix).await?.0)
}

/// Returns when the lease is lost, or could be.
async fn keep_alive(mut client: Client, lease: i64) -> Result<(), StoreError> {
    let (mut keeper, mut answers) = in_time(client.lease_keep_alive(lease)).await?;
    loop {
        keeper.keep_alive().await?;
        if timeout(LEASE, answers.message())
            .await
            .map_err(|_| StoreError::Deposed)??
            .is_none_or(|answer| answer.ttl() <= 0)
        {
            return Err(StoreError::Deposed);
        }
        sleep(LEASE / 5).await;
    }
}

pub(super) struct Etcd {
    client: Client,
    prefix: String,
    /// True only while this manager leads.
    fence: Compare,
    lease: AbortOnDropHandle<Result<(), StoreError>>,
}

impl Etcd {
    /// Waits until this manager is elected.
    pub async fn lead(address: &EtcdAddress) -> Result<(Self, Entries), StoreError> {
        let (mut client, prefix) = (connect(address).await?, address.prefix.clone());
        let id = in_time(client.lease_grant(LEASE.as_secs() as i64, None)).await?.id();
        let mut lease = AbortOnDropHandle::new(tokio::spawn(keep_alive(client.clone(), id)));
        tracing::info!("standing for election in etcd");
        let elected = tokio::select! {
            elected = client.campaign(format!("{prefix}/leader"), gethostname::gethostname().into_encoded_bytes(), id) => elected?,
            _ = &mut lease => return Err(StoreError::Deposed),
        };
        let fence = elected
            .leader()
            .map(|leader| Compare::create_revision(leader.key(), CompareOp::Equal, leader.rev()))
            .ok_or(StoreError::Deposed)?;
        let (entries, staged) = load(&client, &prefix).await?;
        let mut etcd = Self { client, prefix, fence, lease };
        etcd.unstage(staged).await?;
        Ok((etcd, entries))
    }

    pub async fn deposed(&mut self) {
        _ = (&mut self.lease).await;
    }

    /// A batch that is too large for one transaction is staged first, and then marked as committed.
    pub async fn write(&mut self, batch: Batch) -> Result<(), StoreError> {
        if batch.len() <= OPERATIONS_MAX && batch.iter().map(size).sum::<usize>() <= BYTES_MAX {
            return self.apply("data", &batch).await;
        }
        let stage = |(key, value): (&String, &Option<Vec<u8>>)| {
            (
                format!("{}/{key}", if value.is_some() { "put" } else { "delete" }),
                Some(value.clone().unwrap_or_default()),
            )
        };
        self.apply("staged", &batch.iter().map(stage).collect()).await?;
        self.apply("staged", &[("committed".into(), Some(Vec::new()))].into()).await?;
        self.unstage(batch).await
    }

    async fn unstage(&mut self, staged: Batch) -> Result<(), StoreError> {
        self.apply("data", &staged).await?;
        self.transact(vec![TxnOp::delete(
            format!("{}/store/staged/", self.prefix),
            Some(DeleteOptions::new().with_prefix()),
        )])
        .await
    }

    /// In as many transactions as it takes.
    async fn apply(&mut self, folder: &str, batch: &Batch) -> Result<(), StoreError> {
        let (mut operations, mut bytes) = (Vec::new(), 0);
        for entry @ (key, value) in batch {
            if operations.len() == OPERATIONS_MAX || bytes + size(entry) > BYTES_MAX {
                bytes = 0;
                self.transact(std::mem::take(&mut operations)).await?;
            }
            let key = format!("{}/store/{folder}/{key}", self.prefix);
            operations.push(value.clone().map_or_else(
                || TxnOp::delete(&*key, None),
                |value| TxnOp::put(&*key, value, None),
            ));
            bytes += size(entry);
        }
        self.transact(operations).await
    }

    async fn transact(&mut self, operations: Vec<TxnOp>) -> Result<(), StoreError> {
        let answer =
            in_time(self.client.txn(Txn::new().when([self.fence.clone()]).and_then(operations)))
                .await?;
        answer.succeeded().then_some(()).ok_or(StoreError::Deposed)
    }
}

fn size((key, value): (&String, &Option<Vec<u8>>)) -> usize {
    key.len() + value.as_ref().map_or(0, Vec::len)
}
