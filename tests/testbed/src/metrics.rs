//! Reading a Prometheus endpoint.

use std::{fmt, net::SocketAddr, time::Duration};

use anyhow::Result;
use http::{Request, header::HOST};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// The status and body of a plain HTTP GET.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let exchange = async {
        let stream = TokioIo::new(TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request = Request::get(path).header(HOST, address.to_string()).body(String::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status.as_u16(), String::from_utf8(body.collect().await?.to_bytes().into())?))
    };
    tokio::time::timeout(Duration::from_secs(30), exchange).await?
}

/// One scrape, in the text format.
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series with this name that have at least these labels, if there are any.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let present = if series.is_empty() { series } else { series.strip_prefix('{')? };
            let present = format!(",{present}");
            let wanted = labels.iter().all(|(key, value)| present.contains(&format!(",{key}=\"{value}\"")));
            value.parse::<f64>().ok().filter(|_| wanted)
        };
        self.0.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    /// Like [`Self::get`], with zero for no series.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.get(name, labels).unwrap_or(0.0)
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_labels_match_whole() {
        let metrics = Metrics("# TYPE a gauge\na{op=\"x\"} 1\na{top=\"x\",op=\"y\"} 2\na_b 4\n".into());
        assert_eq!(metrics.get("a", &[]), Some(3.0));
        assert_eq!(metrics.get("a", &[("op", "x")]), Some(1.0));
        assert_eq!(metrics.get("a_b", &[]), Some(4.0));
        assert_eq!(metrics.get("a_b", &[("op", "x")]), None);
    }
}
