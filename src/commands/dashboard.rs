use std::net::SocketAddr;
use std::sync::Arc;

use ebb_proto::v1::GetOverviewRequest;
use ebb_proto::v1::cluster_client::ClusterClient;
use tonic::Status;

use super::connection::Address;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A loopback address. Port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:7461", value_name = "ADDRESS")]
    listen: SocketAddr,
    #[command(flatten)]
    address: Address,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Args { listen, address }: Args) -> anyhow::Result<()> {
    address.connect().await?;
    let address = Arc::new(address);
    let content = move || {
        let address = address.clone();
        async move {
            let channel =
                address.connect().await.map_err(|error| Status::unavailable(error.to_string()))?;
            Ok(ClusterClient::new(channel)
                .max_decoding_message_size(usize::MAX)
                .get_overview(GetOverviewRequest {})
                .await?
                .into_inner()
                .html)
        }
    };
    Ok(ebb_manager::web::relay(listen, content, |address| {
        output::note(format_args!("The dashboard is at http://{address}/"))
    })
    .await?)
}
