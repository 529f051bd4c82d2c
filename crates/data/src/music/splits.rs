//! Which songs are trained on, and which are held out.

use std::collections::BTreeMap;

use super::Song;
use crate::random::Draws;
use crate::shuffle;

/// One of the parts that songs are split into.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// To train on.
    Train,
    /// To choose a checkpoint by.
    Valid,
    /// To report on.
    Test,
}

impl Split {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Train, Self::Valid, Self::Test];

    /// `train`, `valid` or `test`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Train => "train",
            Self::Valid => "valid",
            Self::Test => "test",
        }
    }

    /// A split for each of `count` songs. Valid and test each get `percent` of them, and unless
    /// that is 0, at least one while one is left to train on.
    pub fn assign(count: usize, percent: f64, seed: u32) -> Vec<Self> {
        let share =
            ((count as f64 * percent / 100.0).round() as usize).max(usize::from(percent > 0.0));
        let valid = share.min(count.saturating_sub(1));
        let test = share.min(count.saturating_sub(valid + 1));
        let mut splits = [
            vec![Self::Train; count - valid - test],
            vec![Self::Valid; valid],
            vec![Self::Test; test],
        ]
        .concat();
        shuffle(&mut splits, seed);
        splits
    }

    /// The earlier name of [`assign`](Self::assign).
    #[deprecated(note = "renamed to `Split::assign`")]
    pub fn deal(count: usize, percent: f64, seed: u32) -> Vec<Self> {
        Self::assign(count, percent, seed)
    }
}

/// The split that a folder's name stands for.
pub fn split_of_folder(name: &str) -> Option<Split> {
    match &*name.to_lowercase() {
        "train" | "training" => Some(Split::Train),
        "valid" | "validation" | "val" | "dev" => Some(Split::Valid),
        "test" | "testing" => Some(Split::Test),
        _ => None,
    }
}

/// The split that each song's folders and archives name, if they name two or more. The folders that all songs
/// are in do not count. A song that has copies in several splits is held out.
pub fn splits_of_folders(songs: &[Song]) -> Option<Vec<Option<Split>>> {
    let paths = || songs.iter().flat_map(Song::files).map(|(path, _)| path);
    let folders = |path| str::split(path, ['/', std::path::MAIN_SEPARATOR]);
    let first = paths().next()?;
    let shared = paths()
        .map(|path| folders(path).zip(folders(first)).take_while(|(a, b)| a == b).count())
        .min()?;
    let of_path = |path| {
        let depth = folders(path).count() - 1;
        let unpacked = |name: &str| {
            let stem = [".zip", ".tar", ".tar.gz", ".tgz"]
                .iter()
                .find_map(|ending| name.strip_suffix(ending));
            split_of_folder(stem.unwrap_or(name))
        };
        folders(path).take(depth).skip(shared).find_map(unpacked)
    };
    let named = Split::ALL
        .iter()
        .filter(|&&split| paths().any(|path| of_path(path) == Some(split)))
        .count();
    let of_song = |song| {
        Song::files(song).filter_map(|(path, _)| of_path(path)).max_by_key(|&split| split as usize)
    };
    (named > 1).then(|| songs.iter().map(of_song).collect())
}

/// What decides a song's split.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SplitBy {
    /// Its train, valid or test folder, or else its notes, so that other songs do not matter
    Content,
    /// Its place among the songs, as in release 0.1
    Order,
}

/// How songs are assigned to splits when no table says.
#[derive(Debug, Clone, Copy)]
pub struct SplitRule {
    /// The share of valid, and again of test.
    pub percent: f64,
    /// Another gives other splits.
    pub seed: u32,
    /// The method.
    pub by: SplitBy,
}

impl SplitRule {
    /// A split for each of the `songs`. Those of each group get their own share of every split.
    pub fn assign<K: Ord>(&self, songs: &[Song], group_of: impl Fn(usize) -> K) -> Vec<Split> {
        let folders = if self.by == SplitBy::Content { splits_of_folders(songs) } else { None };
        let mut splits = vec![Split::Train; songs.len()];
        let mut wanted = [Split::Valid, Split::Test].as_slice();
        if let Some(folders) = folders {
            let outside = folders.iter().filter(|split| split.is_none()).count();
            if outside > 0 {
                log::warn!(
                    "{outside} songs are in no train, valid or test folder, and are trained on"
                );
            }
            splits = folders.into_iter().map(|split| split.unwrap_or(Split::Train)).collect();
            if splits.contains(&Split::Valid) {
                log::info!("the songs' folders give the splits, so --held-out has no effect");
                return splits;
            }
            log::info!("the songs' folders give the splits, and valid is taken from train");
            wanted = &[Split::Valid];
        }
        let mut groups: BTreeMap<K, Vec<usize>> = BTreeMap::new();
        for song in (0..songs.len()).filter(|&song| splits[song] == Split::Train) {
            groups.entry(group_of(song)).or_default().push(song);
        }
        for members in groups.values() {
            let assigned = match self.by {
                SplitBy::Content => {
                    self.by_content(members.iter().map(|&song| &songs[song]), wanted)
                }
                SplitBy::Order => Split::assign(members.len(), self.percent, self.seed),
            };
            for (&song, split) in members.iter().zip(assigned) {
                splits[song] = split;
            }
        }
        splits
    }

    /// A song's notes draw it a lot. The lowest lots are in valid and the highest in test, and a split that
    /// would be empty takes the nearest. So among three or more, further songs never put one that was
    /// trained on into either.
    fn by_content<'a>(
        &self,
        songs: impl Iterator<Item = &'a Song>,
        wanted: &[Split],
    ) -> Vec<Split> {
        const LOTS: usize = 1 << 30;
        let lot = |song: &Song| {
            let hash = song.melody_hash();
            Draws::keyed([self.seed, (hash >> 32) as u32, hash as u32]).below(LOTS)
        };
        let lots: Vec<_> = songs.map(lot).collect();
        let share = (LOTS as f64 * self.percent / 100.0) as usize;
        let mut splits = vec![Split::Train; lots.len()];
        for &split in wanted.iter().filter(|_| self.percent > 0.0) {
            let distance = |song: usize| {
                if split == Split::Valid { lots[song] } else { LOTS - 1 - lots[song] }
            };
            let free: Vec<_> =
                (0..lots.len()).filter(|&song| splits[song] == Split::Train).collect();
            let distances = || free.iter().map(|&song| distance(song));
            let (nearest, farthest) = (distances().min(), distances().max());
            // One song is always left to train on.
            for &song in free.iter().filter(|&&song| Some(distance(song)) != farthest) {
                if distance(song) < share || Some(distance(song)) == nearest {
                    splits[song] = split;
                }
            }
        }
        splits
    }
}

#[test]
fn small_collections_still_get_a_validation_split() {
    let sizes = |count| {
        Split::ALL.map(|split| {
            Split::assign(count, 1.0, 1).into_iter().filter(|&assigned| assigned == split).count()
        })
    };
    assert_eq!([1, 2, 3, 800].map(sizes), [[1, 0, 0], [1, 1, 0], [1, 1, 1], [784, 8, 8]]);
    assert_eq!(Split::assign(3, 0.0, 1), [Split::Train; 3]);
}
