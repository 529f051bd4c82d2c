//! Fetching a model from the Hugging Face Hub into the cache that Transformers uses too.

use std::io::Read;
use std::path::{Path, PathBuf};

use ferroseq_data::{
    AtomicFile, ErrorKind, InputError, Result, TOKENIZER_FILES, advance_progress, check_cancelled,
    has_caller, start_progress,
};
use hf_hub::api::sync::{Api, ApiBuilder, ApiError};
use hf_hub::api::{Progress, RepoInfo};
use hf_hub::{Cache, Repo, RepoType};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::RedirectAuthHeaders;

use super::transformers::{CONFIG, GENERATION_CONFIG, WEIGHT_FILES, Wanted, shards};

/// A model's name on the hub: `OWNER/NAME`, or `OWNER/NAME@REVISION`.
pub(super) struct HubName<'a> {
    repository: &'a str,
    revision: &'a str,
}

/// Whether `name` is a file's or a folder's, and so cannot lead out of the cache.
fn is_plain(name: &str) -> bool {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    !name.is_empty() && !name.starts_with(['.', '-']) && name.chars().all(is_allowed)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Where `huggingface_hub` has its own folder.
fn home() -> PathBuf {
    let caches = || {
        let usual = || std::env::home_dir().unwrap_or_default().join(".cache");
        variable("XDG_CACHE_HOME").map_or_else(usual, PathBuf::from)
    };
    variable("HF_HOME").map_or_else(|| caches().join("huggingface"), PathBuf::from)
}

fn cache() -> Cache {
    Cache::new(variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), PathBuf::from))
}

fn is_offline() -> bool {
    variable("HF_HUB_OFFLINE")
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn token() -> Option<String> {
    let stored = || std::fs::read_to_string(home().join("token")).ok();
    let token = variable("HF_TOKEN").or_else(stored)?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

fn client() -> std::result::Result<Api, ApiError> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".to_owned());
    ApiBuilder::from_cache(cache())
        .with_endpoint(endpoint.trim_end_matches('/').to_owned())
        .with_token(token())
        .with_user_agent("ferroseq", env!("CARGO_PKG_VERSION"))
        .with_retries(3)
        .build()
}

/// Shows a download: to the caller if there is one, and else on the terminal.
struct DownloadBar(ProgressBar);

impl DownloadBar {
    fn new() -> Self {
        let bar = if has_caller() { ProgressBar::hidden() } else { ProgressBar::new(0) };
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
        Self(bar.with_style(style.expect("the template is valid")))
    }
}

impl Progress for DownloadBar {
    fn init(&mut self, size: usize, _name: &str) {
        start_progress(size, "B");
        self.0.set_length(size as u64);
        self.0.set_position(0);
    }

    fn update(&mut self, size: usize) {
        advance_progress(size);
        self.0.inc(size as u64);
    }

    fn finish(&mut self) {
        self.0.finish_and_clear();
    }
}

/// The status with which the hub has answered, if it has.
fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::RequestError(cause) => match **cause {
            ureq::Error::Status(status, _) => Some(status),
            ureq::Error::Transport(_) => None,
        },
        ApiError::TooManyRetries(last) => status(last),
        _ => None,
    }
}

impl<'a> HubName<'a> {
    /// `None` if `path` exists, or can only be a path.
    pub(super) fn of(path: &'a Path) -> Option<Self> {
        let text = path.to_str()?;
        let (repository, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, name) = repository.split_once('/')?;
        let is_a_file = text.ends_with(".safetensors") || text.ends_with(".pt");
        let is_a_name = [owner, name, revision].into_iter().all(is_plain);
        (is_a_name && !is_a_file && path.symlink_metadata().is_err())
            .then_some(Self { repository, revision })
    }

    fn repo(&self, revision: &str) -> Repo {
        Repo::with_revision(self.repository.to_owned(), RepoType::Model, revision.to_owned())
    }

    fn folder(&self) -> PathBuf {
        cache().path().join(self.repo(self.revision).folder_name())
    }

    /// The folder of the revision that was last fetched.
    fn cached(&self) -> Option<PathBuf> {
        let named = std::fs::read_to_string(self.folder().join("refs").join(self.revision));
        let commit = named.as_deref().map_or(self.revision, str::trim);
        Some(self.folder().join("snapshots").join(commit))
            .filter(|folder| folder.join(CONFIG).exists())
    }

    fn not_found(&self, reason: &str, help: &str) -> InputError {
        let name = self.repository;
        InputError::new(format!("there is no file or folder {name}, and {reason}"), help)
            .with_kind(ErrorKind::NotFound)
    }

    fn failure(&self, error: &ApiError) -> InputError {
        match status(error) {
            Some(status @ (401 | 403 | 404)) => self.not_found(
                &format!("the hub gives no model of that name (status {status})"),
                "check the path or the name; a private or gated model needs HF_TOKEN",
            ),
            _ => InputError::new(
                format!("{} is no file or folder, and cannot be fetched from the hub: {error}", self.repository),
                "check the path, or else the network, HF_ENDPOINT and the room in HF_HOME; the same command keeps what has been fetched",
            )
            .with_kind(ErrorKind::Io),
        }
    }

    /// The folder that has the `wanted` files of the model. Once the small ones are there, `check` may
    /// refuse it before its weights are fetched.
    pub(super) fn fetch(
        &self,
        wanted: Wanted,
        check: impl Fn(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        if is_offline() {
            return self.cached().ok_or_else(|| {
                self.not_found(
                    &format!("{} has no model of that name", cache().path().display()),
                    "check the path; to fetch a model from the hub, unset HF_HUB_OFFLINE",
                )
            });
        }
        let api = client().map_err(|error| self.failure(&error))?;
        match (api.repo(self.repo(self.revision)).info(), self.cached()) {
            (Ok(info), _) => self.download(&api, &info, wanted, check),
            (Err(error), Some(folder)) => {
                log::warn!(
                    "{} is taken from the cache, since the hub does not give it: {error}",
                    self.repository
                );
                Ok(folder)
            }
            (Err(error), None) => Err(self.failure(&error)),
        }
    }

    /// With one plain request, which cannot be resumed.
    fn download_whole(&self, url: &str, path: &Path) -> Result<()> {
        let agent = ureq::builder().try_proxy_from_env(true);
        let mut request =
            agent.redirect_auth_headers(RedirectAuthHeaders::SameHost).build().get(url);
        if let Some(token) = token() {
            request = request.set("Authorization", &format!("Bearer {token}"));
        }
        let response = request.call().map_err(|error| self.failure(&Box::new(error).into()))?;
        let length = response.header("Content-Length").and_then(|length| length.parse().ok());
        let mut bar = DownloadBar::new();
        bar.init(length.unwrap_or(0), url);
        let mut body = response.into_reader();
        let mut file = AtomicFile::create(path)?;
        loop {
            let mut part = Vec::new();
            let read = body.by_ref().take(1 << 20).read_to_end(&mut part);
            if read.map_err(|error| self.failure(&error.into()))? == 0 {
                break;
            }
            file.write(&part)?;
            bar.update(part.len());
        }
        bar.finish();
        file.commit()
    }

    fn download(
        &self,
        api: &Api,
        info: &RepoInfo,
        wanted: Wanted,
        check: impl Fn(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        if !is_plain(&info.sha) {
            return Err(self.failure(&ApiError::InvalidHeader("sha")));
        }
        let folder = self.folder().join("snapshots").join(&info.sha);
        let repo = api.repo(self.repo(&info.sha));
        let has = |name: &&str| info.siblings.iter().any(|file| file.rfilename == *name);
        let get = |name: &str| {
            if !folder.join(name).exists() {
                log::info!("fetching {name} of {}", self.repository);
            }
            while !folder.join(name).exists() {
                check_cancelled()?;
                match repo.download_with_progress(name, DownloadBar::new()) {
                    // Another process, such as another rank, is fetching it.
                    Err(ApiError::LockAcquisition(_)) => {}
                    // hf-hub asks for a file's first byte, which a caching mirror may send without an ETag.
                    Err(ApiError::MissingHeader(_)) => {
                        return self.download_whole(&repo.url(name), &folder.join(name));
                    }
                    result => return result.map(drop).map_err(|error| self.failure(&error)),
                }
            }
            Ok(())
        };
        if !has(&CONFIG) {
            return Err(InputError::new(
                format!("{} on the hub has no {CONFIG}", self.repository),
                "name a model of Transformers; download a fairseq checkpoint, and name its file",
            ));
        }
        get(CONFIG)?;
        check(&folder)?;
        TOKENIZER_FILES.into_iter().chain([GENERATION_CONFIG]).filter(has).try_for_each(get)?;
        if wanted == Wanted::Model
            && let Some(first) = WEIGHT_FILES.into_iter().find(has)
        {
            get(first)?;
            shards(&folder.join(first))?.iter().try_for_each(|name| get(name))?;
        }
        // The name points to a revision only once that is whole. A cache that cannot be written is still read.
        if self.cached().as_ref() != Some(&folder) {
            let _ = AtomicFile::save(
                &self.folder().join("refs").join(self.revision),
                info.sha.as_bytes(),
            );
        }
        Ok(folder)
    }
}

#[test]
fn only_a_name_like_the_hubs_is_taken_for_one() {
    let is_name = |path: &str| HubName::of(Path::new(path)).is_some();
    assert!(is_name("facebook/nllb-200-distilled-1.3B") && is_name("a/b@v1.0"));
    for path in [
        "model",
        "a/b/c",
        "./b",
        "../b",
        "/b",
        "a/",
        "a/b.pt",
        "a/b.safetensors",
        "a/b c",
        "src/lib.rs",
    ] {
        assert!(!is_name(path), "{path}");
    }
}
