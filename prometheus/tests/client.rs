//! The client against servers that answer as real ones do, well or badly.

use std::fs;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use ncclscope_prometheus::{Access, Client, Error, Series};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

const PATIENCE: Duration = Duration::from_secs(60);
const VECTOR: &str = r#"{"status":"success","data":{"resultType":"vector","result":[{"metric":{"a":"b"},"value":[1.5,"2"]}]}}"#;

/// Gives every request the same answer. Returns its address and the requests.
async fn serve(status: &str, body: &str, tls: Option<TlsAcceptor>) -> (String, UnboundedReceiver<String>) {
    async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, answer: &str) -> String {
        let mut request = vec![0; 1 << 16];
        let length = stream.read(&mut request).await.unwrap_or(0);
        let _ = stream.write_all(answer.as_bytes()).await;
        let _ = stream.shutdown().await;
        let _ = stream.read_to_end(&mut Vec::new()).await;
        String::from_utf8_lossy(&request[..length]).into()
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let text =
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let (report, requests) = unbounded_channel();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let _ = report.send(match &tls {
                None => answer(stream, &text).await,
                Some(tls) if let Ok(stream) = tls.accept(stream).await => answer(stream, &text).await,
                Some(_) => continue,
            });
        }
    });
    (address, requests)
}

fn client(url: &str, access: &Access) -> Client {
    Client::new(&url.parse().unwrap(), access, PATIENCE).unwrap()
}

#[tokio::test]
async fn the_tenant_and_the_latest_token_are_sent_however_the_file_was_saved() {
    let (address, mut requests) = serve("200 OK", VECTOR, None).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let access =
        Access { tenant: Some("a|b".into()), token_file: Some(file.path().into()), ..Access::default() };
    let client = client(&format!("{address}/prometheus/"), &access);
    for (saved, token) in
        [(&b"one\n"[..], "one"), (b"\xef\xbb\xbfBearer two\r\n", "two"), (b"\xff\xfeo\0k\0\r\0\n\0", "ok")]
    {
        fs::write(&file, saved).unwrap();
        let series = client.instant("up", None).await.unwrap();
        assert_eq!(series, [Series { labels: [("a".into(), "b".into())].into(), samples: vec![(1.5, 2.0)] }]);
        let request = requests.recv().await.unwrap();
        assert!(request.starts_with("GET /prometheus/api/v1/query?query=up&"), "{request}");
        assert!(request.contains(&format!("authorization: Bearer {token}\r\n")), "{request}");
        assert!(request.contains("x-scope-orgid: a|b\r\n"), "{request}");
    }
    fs::write(&file, "\n").unwrap();
    assert!(client.instant("up", None).await.unwrap_err().to_string().contains("must hold one token"));
}

#[tokio::test]
async fn a_token_from_a_pipe_serves_every_query() {
    let (address, mut requests) = serve("200 OK", VECTOR, None).await;
    let (pipe, mut shell) = std::io::pipe().unwrap();
    std::io::Write::write_all(&mut shell, b"piped\n").unwrap();
    drop(shell);
    let token_file = Some(format!("/dev/fd/{}", pipe.as_raw_fd()).into());
    let client = client(&address, &Access { token_file, ..Access::default() });
    for _ in 0..2 {
        client.instant("up", None).await.unwrap();
        assert!(requests.recv().await.unwrap().contains("authorization: Bearer piped\r\n"));
    }
}

#[tokio::test]
async fn a_password_in_the_url_is_sent_and_a_long_range_query_is_posted() {
    let matrix = r#"{"status":"success","data":{"resultType":"matrix","result":[{"metric":{},"values":[[1,"NaN"],[2,"+Inf"]]}]}}"#;
    let (address, mut requests) = serve("200 OK", matrix, None).await;
    let client = client(&format!("http://me:p%40ss@{address}"), &Access::default());
    let (start, step) = (Timestamp::UNIX_EPOCH, Duration::from_secs(1));
    let series = client.range(&"1+".repeat(2000), start, start + step, step).await.unwrap();
    assert_eq!((series[0].samples.len(), series[0].value()), (2, f64::INFINITY));
    let request = requests.recv().await.unwrap();
    assert!(request.starts_with("POST /api/v1/query_range "), "{request}");
    assert!(request.contains("authorization: Basic bWU6cEBzcw==\r\n"), "{request}");
}

#[tokio::test]
async fn each_bad_answer_names_its_cause() {
    let endless = " ".repeat(33 << 20);
    for (status, body, cause) in [
        ("401 Unauthorized", "no org id\n", "refused us (401 Unauthorized: no org id)"),
        ("404 Not Found", "404 page not found", "has no /api/v1/query"),
        ("400 Bad Request", "unsupported path requested", "has no /api/v1/query"),
        ("302 Found\r\nlocation: /login?state=x", "", "redirects to /login: "),
        ("200 OK", "<!DOCTYPE html>", "is not Prometheus (200 OK, with a web page)"),
        ("200 OK", "{\"a\":\x1b[2J", "is not Prometheus (200 OK: {\"a\": [2J)"),
        ("422 X", r#"{"status":"error","errorType":"422","error":"bad\nquery"}"#, "query: bad query"),
        ("503 Service Unavailable", "", "could not run the query: 503"),
        ("200 OK", &endless, "longer than 32 MiB"),
    ] {
        let (address, _) = serve(status, body, None).await;
        let error = client(&address, &Access::default()).instant("up", None).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn an_answer_that_may_lack_series_is_never_taken_for_a_whole_one() {
    for (field, doubt) in [
        (r#""warnings":["remote_read: connection\nrefused"]"#, Some("(remote_read: connection refused)")),
        (r#""warnings":["PromQL info: not a counter","No StoreAPIs matched"]"#, Some("No StoreAPIs")),
        (r#""isPartial":true"#, Some("storage nodes")),
        (r#""warnings":["PromQL warning: invalid quantile"],"isPartial":false"#, None),
        (r#""warnings":null"#, None),
    ] {
        let (address, _) = serve("200 OK", &VECTOR.replacen('{', &format!("{{{field},"), 1), None).await;
        let strict = client(&address, &Access::default());
        let lenient = strict.taking_partial_answers();
        assert_eq!(lenient.instant("up", None).await.unwrap().len(), 1);
        for error in [strict.instant("up", None).await.err(), lenient.partial()] {
            let words = error.map(|error| error.to_string());
            assert_eq!(words.is_some(), doubt.is_some(), "{field}");
            assert!(words.unwrap_or_default().contains(doubt.unwrap_or_default()), "{field}");
        }
    }
}

#[tokio::test]
async fn a_silent_server_is_given_up_on() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("me:secret@{}", listener.local_addr().unwrap()).parse().unwrap();
    let client = Client::new(&address, &Access::default(), Duration::from_millis(50)).unwrap();
    assert!(matches!(client.instant("up", None).await, Err(Error::TimedOut(_))));
}

#[tokio::test]
#[allow(deprecated, reason = "the one provider that is compiled in is the right one")]
async fn https_is_trusted_by_the_ca_file_alone() {
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let key = PrivateKeyDer::Pkcs8(ours.signing_key.serialize_der().into());
    let tls =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![ours.cert.der().clone()], key);
    let (address, _) = serve("200 OK", VECTOR, Some(Arc::new(tls.unwrap()).into())).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let access = Access { ca_file: Some(file.path().into()), ..Access::default() };
    let ask = async |pem: String| {
        fs::write(&file, format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
        client(&format!("https://{address}"), &access).instant("up", None).await
    };
    assert_eq!(ask(ours.cert.pem()).await.unwrap().len(), 1);
    assert!(matches!(ask(other.cert.pem()).await, Err(Error::Untrusted(_))));
}
