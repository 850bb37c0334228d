//! Takes the objects out of a list while its response is still arriving.

use std::time::Duration;

use futures::{AsyncBufReadExt, io};
use http::Request;
use kube::{
    Client, Error,
    api::{ListMeta, ObjectList},
};
use tokio::time::{sleep, timeout};

use crate::{
    RawObject,
    connection::Streamed,
    error::{OBJECT_LIMIT, too_large},
};

/// How long a response that has begun may send nothing.
const SILENCE_LIMIT: Duration = Duration::from_mins(1);
const PAGE_RETRIES: u32 = 10;

pub async fn read_page(
    client: &Client,
    mut request: Request<Vec<u8>>,
    each: &mut impl FnMut(RawObject),
) -> Result<ListMeta, Error> {
    request.extensions_mut().insert(Streamed);
    // Starting over would meet the same throttling, however far it got.
    let is_later_page = request
        .uri()
        .query()
        .is_some_and(|query| query.contains("continue="));
    let mut tries_left = if is_later_page { PAGE_RETRIES } else { 0 };
    let mut body = loop {
        match client.request_stream(request.clone()).await {
            Err(Error::Api(refusal)) if refusal.code == 429 && tries_left > 0 => {
                tries_left -= 1;
                let seconds = refusal.details.map_or(0, |details| details.retry_after_seconds);
                sleep(Duration::from_secs(seconds.max(1).into())).await;
            }
            answer => break Box::pin(answer?),
        }
    };
    let mut splitter = Splitter::default();
    loop {
        let chunk = timeout(SILENCE_LIMIT, body.fill_buf())
            .await
            .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
        let chunk = chunk.map_err(Error::ReadEvents)?;
        if chunk.is_empty() {
            return Ok(serde_json::from_slice::<ObjectList<RawObject>>(&splitter.rest)
                .map_err(Error::SerdeError)?
                .metadata);
        }
        splitter
            .split(chunk, |item| serde_json::from_slice(item).map(&mut *each))
            .map_err(Error::SerdeError)?;
        if splitter.item.len().max(splitter.rest.len()) > OBJECT_LIMIT {
            return Err(too_large());
        }
        let length = chunk.len();
        body.consume_unpin(length);
    }
}

/// A list's only array at the top level is `items`. serde_json cannot stop in the middle of a document to
/// wait for more, so this finds where each item begins and ends, and leaves the parsing to it.
#[derive(Default)]
struct Splitter {
    /// The list without its items.
    rest: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    is_in_items: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl Splitter {
    fn split<E>(&mut self, chunk: &[u8], mut each: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        for &byte in chunk {
            let was_in_items = self.is_in_items;
            let depth_before = self.depth;
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b'{' | b'[' => {
                    self.is_in_items = was_in_items || (byte == b'[' && self.depth == 1);
                    self.depth += 1;
                }
                b'}' | b']' => {
                    self.is_in_items = was_in_items && self.depth > 2;
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {}
            }
            if !(was_in_items && self.is_in_items) {
                self.rest.push(byte);
            } else if depth_before.max(self.depth) > 2 {
                self.item.push(byte);
                if self.depth == 2 {
                    each(&self.item)?;
                    self.item.clear();
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use taskaction_testbed::{fake_api::FakeApi, proxy::Fault};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_later_page_is_asked_for_again_after_a_429() {
        for (query, is_read) in [("limit=1", false), ("limit=1&continue=token", true)] {
            let api = FakeApi::default();
            api.fail_once("LIST pods", Fault::Refuse(429));
            let request = Request::get(format!("/api/v1/pods?{query}"))
                .body(Vec::new())
                .unwrap();
            assert_eq!(
                read_page(&api.client(), request, &mut drop).await.is_ok(),
                is_read,
                "{query}"
            );
        }
    }

    #[test]
    fn finds_the_items_wherever_the_chunks_end() {
        let items = json!([{"a": "\\", "b": "\"]}[{"}, {}, {"c": [[{"é": []}], 1]}]);
        let list = json!({"apiVersion": "[", "items": items, "metadata": {"other": [{}]}});
        for text in [list.to_string(), format!("{list:#}")] {
            for size in 1..text.len() {
                let mut splitter = Splitter::default();
                let mut found = Vec::new();
                for chunk in text.as_bytes().chunks(size) {
                    splitter
                        .split(chunk, |item| {
                            serde_json::from_slice(item).map(|item: Value| found.push(item))
                        })
                        .unwrap();
                }
                let rest: Value = serde_json::from_slice(&splitter.rest).unwrap();
                assert_eq!(
                    (json!(found), rest),
                    (
                        items.clone(),
                        json!({"apiVersion": "[", "items": [], "metadata": {"other": [{}]}})
                    )
                );
            }
        }
    }
}
