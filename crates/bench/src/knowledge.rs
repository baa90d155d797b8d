//! `search_knowledge` over REST, on made-up text whose words are as unevenly common as a language's.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::client::text;
use crate::rig::Rig;
use crate::timing::spread;
use crate::upstream::Service;

const VOCABULARY: f64 = 200_000.0;
const CHUNKS_IN_A_DOCUMENT: usize = 500;
const READERS: [(&str, &str); 2] = [("few", "0.1%"), ("half", "50%")];

#[derive(Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "100000,1000000")]
    chunks: Vec<usize>,
    #[arg(long, default_value_t = 1000)]
    queries: usize,
    /// How many of the queries are also ranked by brute force
    #[arg(long, default_value_t = 50)]
    compared: usize,
    #[arg(long)]
    postgres: bool,
}

struct Chunk {
    scope: &'static str,
    words: Vec<u32>,
}

pub async fn run(options: Options) -> Result<()> {
    let (rig, mut random, mut corpus) =
        (Rig::new(1, options.postgres, 1, Service::default())?, StdRng::seed_from_u64(1), Vec::new());
    rig.configure(
        "[people.admin]\nroles = ['admin']\n[people.few]\nscopes = ['few']\n[people.half]\nscopes = ['half']",
    )?;
    rig.configure(
        "[agents.reader]\nowner = 'guardian'\ntier = 'R3'\ngrant = ['few', 'half']\ntools = ['search_knowledge']",
    )?;
    let (_upstream, mut node) = (rig.serve_fast_upstream().await?, rig.serve(0).await?);
    let (port, admin) = (rig.port(0), rig.token("admin")?);
    println!(
        "| Chunks | Visible | Median, ms | p99, ms | Same top ten | Start to first result, s | Gateway, MB |\n|---|---|---|---|---|---|---|"
    );
    for size in options.chunks {
        while corpus.len() < size {
            let chunks: Vec<_> = (0..CHUNKS_IN_A_DOCUMENT).map(|_| Chunk::new(&mut random)).collect();
            let written: Vec<_> =
                chunks.iter().map(|it| json!({"text": spelled(&it.words), "scopes": [it.scope]})).collect();
            let (path, body) =
                (format!("/v1/knowledge/{}", corpus.len()), json!({"tenant": "default", "chunks": written}));
            rig.client.send_as("PUT", port, &path, &admin, Some(&body)).await?;
            corpus.extend(chunks);
        }
        drop(node);
        let (began, mut rebuilt) = (Instant::now(), None);
        node = rig.serve(0).await?;
        for (reader, share) in READERS {
            let opening = json!({"agent": "reader", "prompt": "Search"});
            let token =
                text(&rig.client.send(port, "/v1/tasks", &rig.token(reader)?, Some(&opening)).await?, "/token")?;
            let search = async |query: String| {
                let call = json!({"tool": "search_knowledge", "arguments": {"query": query}});
                rig.client.send(port, "/v1/actions", &token, Some(&call)).await
            };
            search("w1".into()).await?;
            let (rebuilt, mut times, mut answers) = (*rebuilt.get_or_insert(began.elapsed()), Vec::new(), Vec::new());
            for _ in 0..options.queries {
                let query: BTreeSet<_> = (0..random.random_range(1..=5)).map(|_| word(&mut random)).collect();
                let began = Instant::now();
                let answer = search(spelled(&query)).await?;
                times.push(began.elapsed());
                answers.push((query, answer));
            }
            let compared =
                answers.iter().take(options.compared).map(|(query, answer)| agrees(&corpus, reader, query, answer));
            let (same, (median, p99)) = (compared.collect::<Result<Vec<_>>>()?, spread(times));
            let (agreed, memory) =
                (same.iter().filter(|same| **same).count(), node.megabytes("VmRSS").unwrap_or_default());
            println!(
                "| {size} | {share} | {median:.2} | {p99:.2} | {agreed} of {} | {:.1} | {memory:.0} |",
                same.len(),
                rebuilt.as_secs_f64()
            );
            ensure!(agreed == same.len(), "a ranking differs from the brute-force one");
        }
    }
    Ok(())
}

impl Chunk {
    fn new(random: &mut StdRng) -> Self {
        let scope = match random.random_range(0..1000) {
            0 => "few",
            1..=500 => "half",
            _ => "other",
        };
        Self { scope, words: (0..random.random_range(20..=80)).map(|_| word(random)).collect() }
    }
}

/// By Zipf's law. Queries are drawn in the same way, so many hold a word that most chunks have.
fn word(random: &mut StdRng) -> u32 {
    VOCABULARY.powf(random.random()) as u32
}

fn spelled<'a>(words: impl IntoIterator<Item = &'a u32>) -> String {
    words.into_iter().map(|word| format!("w{word} ")).collect()
}

/// Whether each place of the answer holds a chunk with the score that BM25 over the visible chunks puts there.
fn agrees(corpus: &[Chunk], scope: &str, query: &BTreeSet<u32>, answer: &Value) -> Result<bool> {
    let visible = || corpus.iter().filter(|chunk| chunk.scope == scope);
    let count = visible().count() as f64;
    let usual_length = visible().map(|chunk| chunk.words.len()).sum::<usize>() as f64 / count;
    let holders = |word: &u32| visible().filter(|chunk| chunk.words.contains(word)).count() as f64;
    let weights: Vec<_> = query.iter().map(|word| (word, ((count + 1.0) / (holders(word) + 0.5)).ln())).collect();
    let score = |chunk: &Chunk| -> f64 {
        let damping = 1.2 * (0.25 + 0.75 * chunk.words.len() as f64 / usual_length);
        let times = |word: &u32| chunk.words.iter().filter(|it| *it == word).count() as f64;
        weights
            .iter()
            .map(|(word, weight)| (weight, times(word)))
            .map(|(weight, times)| weight * 2.2 * times / (times + damping))
            .sum()
    };
    let mut best: Vec<_> = visible().map(score).filter(|score| *score > 0.0).collect();
    best.sort_by(|one, other| other.total_cmp(one));
    let hits = answer.pointer("/result/structuredContent/results").and_then(Value::as_array).context("no results")?;
    let chunk = |hit: &Value| {
        corpus.get(hit.get("source")?.as_str()?.parse::<usize>().ok()? + hit.get("chunk")?.as_u64()? as usize)
    };
    let is_right = |(hit, best): (&Value, &f64)| {
        chunk(hit).is_some_and(|it| it.scope == scope && (score(it) / best - 1.0).abs() < 1e-5)
    };
    Ok(hits.len() == best.len().min(10) && hits.iter().zip(&best).all(is_right))
}
