//! `report --listen`: the page and the JSON of any job in a Prometheus, read with the server's own credentials.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use ncclscope_prometheus::Client;
use ncclscope_report::{Shell, escape};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::say;
use ncclscope_report::prometheus::{self, NoSuchJob, ProgressLine, Wanted, parse_time};

/// Others wait their turn, since a long job takes Prometheus a while.
const MAX_AT_ONCE: usize = 2;
const HTML: &str = "text/html; charset=utf-8";

/// Its type, and itself.
type Content = (&'static str, String);

struct Server {
    client: Client,
    is_private: bool,
    turns: Semaphore,
}

/// With no host it is loopback.
pub(super) fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim().trim_start_matches("http://").trim_end_matches('/');
    let on_loopback =
        text.trim_start_matches(':').parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    (on_loopback.ok().or_else(|| text.to_socket_addrs().ok()?.next()))
        .ok_or("write a port, such as 8080, or an address and a port, such as 0.0.0.0:8080".into())
}

pub(super) async fn serve(client: Client, address: SocketAddr) -> Result<()> {
    // Wrong credentials are better heard of now.
    client.instant("time()", None).await?;
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    say(format_args!("serving reports at http://{}/", listener.local_addr()?));
    let is_private = address.ip().is_loopback();
    if !is_private {
        say("whoever can reach that address can read every job that your credentials can");
    }
    let server = Arc::new(Server { client, is_private, turns: Semaphore::new(MAX_AT_ONCE) });
    let routes = Router::new().route("/", get(answer)).route("/report.html", get(answer));
    ncclscope_server::serve(listener, routes.route("/report.json", get(answer)).with_state(server)).await;
    Ok(())
}

async fn answer(State(server): State<Arc<Server>>, headers: HeaderMap, uri: Uri) -> Response {
    let (status, (kind, body)) = match server.content(&headers, &uri).await {
        Ok(content) => (StatusCode::OK, content),
        Err((status, cause)) => (status, ("text/plain; charset=utf-8", cause + "\n")),
    };
    (status, [(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body)
        .into_response()
}

impl Server {
    async fn content(&self, headers: &HeaderMap, uri: &Uri) -> Result<Content, (StatusCode, String)> {
        if self.is_private && !names_loopback(headers) {
            return Err((StatusCode::FORBIDDEN, "this server answers only as localhost".into()));
        }
        let failed = |error: anyhow::Error| {
            let status =
                if error.is::<NoSuchJob>() { StatusCode::NOT_FOUND } else { StatusCode::BAD_GATEWAY };
            (status, format!("{error:#}"))
        };
        let _turn = self.turns.acquire().await;
        if uri.path() == "/" {
            return Ok((HTML, index(&prometheus::jobs(&self.client).await.map_err(failed)?)));
        }
        let wanted =
            wanted(uri.query().unwrap_or_default()).map_err(|cause| (StatusCode::BAD_REQUEST, cause))?;
        let report =
            prometheus::report(&self.client, &wanted, &ProgressLine::default()).await.map_err(failed)?;
        Ok(if uri.path().ends_with(".json") {
            ("application/json", report.to_json())
        } else {
            (HTML, report.to_html())
        })
    }
}

/// Any web page could otherwise read the reports, through a name of its own that it points at loopback.
fn names_loopback(headers: &HeaderMap) -> bool {
    let authority =
        headers.get(HOST).and_then(|host| host.to_str().ok()?.parse::<axum::http::uri::Authority>().ok());
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

fn wanted(query: &str) -> Result<Wanted, String> {
    let value = |key: &str| {
        let found =
            form_urlencoded::parse(query.as_bytes()).find(|(name, value)| name == key && !value.is_empty());
        found.map(|(_, value)| value.into_owned())
    };
    let needed = |key| value(key).ok_or(format!("add {key} to the address, as in ?namespace=team&job=llama"));
    let time = |key| {
        value(key).map(|text| parse_time(&text).map_err(|advice| format!("{key}: {advice}"))).transpose()
    };
    Ok(Wanted {
        namespace: needed("namespace")?,
        job: needed("job")?,
        kind: value("kind"),
        cluster: value("cluster"),
        since: time("since")?,
        until: time("until")?,
    })
}

fn index(jobs: &[Wanted]) -> String {
    let row = |Wanted { namespace, job, kind, cluster, .. }: &Wanted| {
        let keys = [
            ("namespace", Some(namespace)),
            ("job", Some(job)),
            ("kind", kind.as_ref()),
            ("cluster", cluster.as_ref()),
        ];
        let known = keys.into_iter().filter_map(|(key, value)| Some((key, value?)));
        let query = escape(&form_urlencoded::Serializer::new(String::new()).extend_pairs(known).finish());
        let [namespace, job, kind, cluster] = keys.map(|(_, value)| escape(value.map_or("", String::as_str)));
        format!(
            r#"<tr><th scope="row"><a href="report.html?{query}">{job}</a></th><td>{namespace}</td><td>{kind}</td>
<td>{cluster}</td><td><a href="report.json?{query}">JSON</a></td></tr>"#
        )
    };
    let list = match String::from_iter(jobs.iter().map(row)) {
        rows if rows.is_empty() => {
            "<p>Prometheus has none. Check that it scrapes the agents and the operator.</p>".into()
        }
        rows => format!(
            r#"<div class="table"><table><thead><tr><th>Job</th><th>Namespace</th><th>Kind</th><th>Cluster</th>
<th>Data</th></tr></thead><tbody>{rows}</tbody></table></div>"#
        ),
    };
    let body = format!("<section><h2>Jobs of the last week</h2>{list}</section>");
    Shell { title: "ncclscope job reports", body: &body, data: &(), script: "" }.to_html()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_on_loopback_unless_it_says_otherwise() {
        let parsed = ["9000", ":9000", " http://127.0.0.1:9000/", "0.0.0.0:9000"]
            .map(|text| parse_address(text).unwrap());
        assert_eq!(
            parsed.map(|address| (address.ip().is_loopback(), address.port())),
            [(true, 9000), (true, 9000), (true, 9000), (false, 9000)]
        );
        assert!(parse_address("soon").unwrap_err().contains("write a port"));
    }
}
