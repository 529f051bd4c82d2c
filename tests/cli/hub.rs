//! Fetching a model by its name, from a hub that the test itself serves.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::pretrained::Recording;
use crate::support::{Run, Sandbox, fixtures};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const TOKEN: &str = "hf_for_the_test";

/// Has each fixture as `open/NAME`, as `gated/NAME` for those who send the token, and as `mirror/NAME`
/// without the hub's own headers.
struct Hub {
    endpoint: String,
    /// The paths that have been asked for.
    requests: Arc<Mutex<Vec<String>>>,
}

/// The status, the further headers and the body of the answer to a request with these `lines`.
fn answer(path: &str, lines: &[String]) -> (u16, String, Vec<u8>) {
    let header = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name));
    let parts: Vec<_> = path.trim_start_matches("/api/models").split('/').skip(1).collect();
    let folder = fixtures().join("pretrained").join(parts[1]);
    if !folder.is_dir() || parts[0] == "gated" && header("Authorization: Bearer ") != Some(TOKEN) {
        return (401, String::new(), Vec::new());
    }
    if parts[2] == "revision" {
        let names =
            folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let files: Vec<_> =
            names.chain(["modeling.py".into()]).map(|name| json!({"rfilename": name})).collect();
        return (200, String::new(), json!({"sha": COMMIT, "siblings": files}).to_string().into());
    }
    let bytes = std::fs::read(folder.join(parts[4])).unwrap();
    if parts[0] == "mirror" {
        return (200, String::new(), bytes);
    }
    let (first, last) = header("Range: bytes=").unwrap().split_once('-').unwrap();
    let first: usize = first.parse().unwrap();
    let last = last.parse().unwrap_or(bytes.len() - 1);
    let headers = format!(
        "X-Repo-Commit: {COMMIT}\r\nETag: \"of-{}\"\r\nContent-Range: bytes {first}-{last}/{}\r\n",
        parts[4],
        bytes.len()
    );
    (206, headers, bytes[first..=last].to_vec())
}

fn serve(mut stream: TcpStream, requests: &Mutex<Vec<String>>) {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let path = lines[0].split(' ').nth(1).unwrap();
    requests.lock().unwrap().push(path.to_owned());
    let (status, headers, body) = answer(path, &lines);
    let length = body.len();
    let head = format!(
        "HTTP/1.1 {status} -\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n"
    );
    let _ = stream.write_all(&[head.as_bytes(), &body].concat());
}

impl Hub {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| serve(stream, &log))
        });
        Self { endpoint, requests }
    }

    /// Runs a `line` with `HF_HOME` in the sandbox, and these further `variables`.
    fn run(&self, sandbox: &Sandbox, line: &str, variables: &[(&str, &str)]) -> Run {
        let mut command = sandbox.on_cpu(line.split_whitespace());
        for name in
            ["HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY"]
        {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.env("HF_HOME", sandbox.path("home")).env("HF_ENDPOINT", &self.endpoint);
        Run::of(command.envs(variables.iter().copied()), &Recording::of("m2m100").lines("source"))
    }

    /// Those since the last call.
    fn requests(&self) -> String {
        std::mem::take(&mut *self.requests.lock().unwrap()).join("\n")
    }
}

#[test]
fn a_model_is_fetched_once_into_the_usual_cache_and_then_works_offline() {
    let hub = Hub::start();
    let sandbox = Sandbox::empty();
    let line = "translate open/m2m100 -s en -t de";
    let offline = [("HF_HUB_OFFLINE", "1")];
    hub.run(&sandbox, line, &offline).refused(&["open/m2m100", "HF_HUB_OFFLINE"]);
    assert_eq!(hub.requests(), "");

    let wanted = Recording::of("m2m100").lines("configured");
    let first = hub.run(&sandbox, line, &[]).succeeded();
    assert_eq!(first.stdout, wanted);
    assert!(first.stderr.contains("fetching model-00002-of-00002.safetensors of open/m2m100"));
    assert!(!hub.requests().contains("modeling.py"));
    let cache = "home/hub/models--open--m2m100";
    assert_eq!(sandbox.text(&format!("{cache}/refs/main")), COMMIT);
    assert!(sandbox.path(&format!("{cache}/snapshots/{COMMIT}/config.json")).is_file());

    assert_eq!(hub.run(&sandbox, line, &[]).succeeded().stdout, wanted);
    assert_eq!(hub.requests(), "/api/models/open/m2m100/revision/main");
    assert_eq!(hub.run(&sandbox, line, &offline).succeeded().stdout, wanted);
    assert_eq!(hub.requests(), "");
}

#[test]
fn preprocess_fetches_no_weights() {
    let hub = Hub::start();
    let sandbox = Sandbox::with_models(&[]);
    let line = "preprocess -s en -t de --trainpref languages/train --validpref languages/valid \
                --vocab-from open/marian";
    hub.run(&sandbox, line, &[]).succeeded();
    let requests = hub.requests();
    assert!(requests.contains("source.spm") && !requests.contains("safetensors"), "{requests}");
    hub.run(&sandbox, "train data-bin --finetune-from-model open/marian --max-update 1", &[])
        .succeeded();
    assert!(hub.requests().contains("model.safetensors"));
}

#[test]
fn a_mirror_that_sends_no_etag_will_do() {
    let hub = Hub::start();
    let sandbox = Sandbox::empty();
    for variables in [&[][..], &[("HF_HUB_OFFLINE", "1")]] {
        let run = hub.run(&sandbox, "translate mirror/m2m100 -s en -t de", variables).succeeded();
        assert_eq!(run.stdout, Recording::of("m2m100").lines("configured"));
    }
}

#[test]
fn a_gated_model_needs_the_token() {
    let hub = Hub::start();
    let sandbox = Sandbox::empty();
    hub.run(&sandbox, "translate gated/marian", &[]).refused(&["gated/marian", "401", "HF_TOKEN"]);
    hub.run(&sandbox, "translate gated/marian", &[("HF_TOKEN", TOKEN)]).succeeded();
}

#[test]
fn a_path_is_never_asked_of_the_hub() {
    let hub = Hub::start();
    let sandbox = Sandbox::with_models(&["m2m100"]);
    std::fs::create_dir(sandbox.path("open")).unwrap();
    std::fs::rename(sandbox.path("m2m100"), sandbox.path("open/marian")).unwrap();
    let run = hub.run(&sandbox, "translate open/marian -s en -t de", &[]).succeeded();
    assert_eq!(run.stdout, Recording::of("m2m100").lines("configured"));
    for name in ["open/model.safetensors", "other/model.pt"] {
        hub.run(&sandbox, &format!("translate {name}"), &[]).refused(&[name]);
    }
    assert_eq!(hub.requests(), "");
}
