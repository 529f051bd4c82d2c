//! `embed` for music.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use ferroseq_data::music::{FIELDS, Field, ListedSong, Note, Song, SongStream};
use ferroseq_data::{AtomicFile, table_cell};
use ferroseq_model::{Error, MusicBertInference, Resolver, Result, VectorFile, Writes};

use super::inputs::{LoadedMusic, MusicInputs};

/// What a row of vectors stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Pool {
    /// notes.i has a row for each note
    Note,
    /// bars.i has the mean of each bar that has notes
    Bar,
    /// There is only song.i
    Song,
}

impl Pool {
    /// The first line of the table that says what each row is.
    fn header(self) -> &'static str {
        match self {
            Self::Note => "tensor\trow\tfile\ttrack\ttrack_name\tonset\tpitch\tbar\n",
            Self::Bar => "tensor\trow\tfile\tbar\tonset\tnotes\n",
            Self::Song => "tensor\tfile\tnotes\n",
        }
    }

    /// The name and the number of rows of the tensor that song `index` has beside its mean.
    fn tensor(self, index: usize, song: &ListedSong) -> Option<(String, usize)> {
        match self {
            Self::Note => Some((format!("notes.{index}"), song.notes)),
            Self::Bar => Some((format!("bars.{index}"), song.bars)),
            Self::Song => None,
        }
    }

    /// That tensor, or the song's mean, from the `vectors` of its `notes`.
    fn apply(self, notes: &[Note], vectors: &Tensor) -> Result<Tensor> {
        match self {
            Self::Note => Ok(vectors.clone()),
            Self::Bar => {
                let mut means = Vec::new();
                let mut first = 0;
                for bar in Note::bars(notes) {
                    means.push(vectors.narrow(0, first, bar.len())?.mean(0)?);
                    first += bar.len();
                }
                Ok(Tensor::stack(&means, 0)?)
            }
            Self::Song => Ok(vectors.mean(0)?),
        }
    }

    /// The lines of the table for song `index`.
    fn describe(self, index: usize, song: &Song) -> String {
        let file = table_cell(&song.path);
        let mut lines = String::new();
        match self {
            Self::Note => {
                for (row, (note, &origin)) in song.notes.iter().zip(&song.origins.notes).enumerate()
                {
                    let _ = writeln!(
                        lines,
                        "notes.{index}\t{row}\t{file}\t{}\t{}\t{}\t{}\t{}",
                        origin.track,
                        table_cell(song.origins.track_name(origin)),
                        origin.onset,
                        origin.pitch,
                        note.get(Field::Bar)
                    );
                }
            }
            Self::Bar => {
                let mut first = 0;
                for (row, notes) in song.bars().enumerate() {
                    let count = notes.len();
                    let onsets = song.origins.notes[first..][..count].iter().map(|note| note.onset);
                    let onset = onsets.min().unwrap_or(0);
                    let bar = notes[0].get(Field::Bar);
                    let _ = writeln!(lines, "bars.{index}\t{row}\t{file}\t{bar}\t{onset}\t{count}");
                    first += count;
                }
            }
            Self::Song => lines = format!("song.{index}\t{file}\t{}\n", song.notes.len()),
        }
        lines
    }
}

/// Which vectors are taken.
#[derive(Debug, clap::Args)]
pub struct Pooling {
    /// Take the vectors after this layer, from 1; 0 is before the first [default: the last]
    #[arg(long, value_name = "N")]
    pub(crate) layer: Option<usize>,
    /// With MIDI files: what a row stands for
    #[arg(long, value_name = "UNIT", default_value = "note")]
    pool: Pool,
}

impl Pooling {
    fn layer_of(&self, model: &MusicBertInference) -> Result<usize> {
        let layers = model.model().config().layers();
        match self.layer.unwrap_or(layers) {
            layer if layer > layers => {
                Err(Resolver::invalid("layer", layer, &format!("the model has {layers}")))
            }
            layer => Ok(layer),
        }
    }

    /// What `embed` writes for a song, which has some `notes`.
    pub fn embed(&self, loaded: &LoadedMusic, notes: &[Note]) -> Result<Tensor> {
        let vectors = loaded.model.embed_song_at(self.layer_of(&loaded.model)?, notes)?;
        self.pool.apply(notes, &vectors)
    }
}

/// Writing a vector for each note or bar, and for each song.
pub(crate) struct SongVectors<'a> {
    pub(crate) out: &'a PathBuf,
    pub(crate) pooling: &'a Pooling,
    pub(crate) music: &'a MusicInputs,
}

/// Fails if there is a file at `path` that `embed` did not write, or to which columns have been added.
fn check_table(path: &Path) -> Result<()> {
    let Ok(file) = std::fs::File::open(path) else { return Ok(()) };
    let mut header = Vec::new();
    let _ = BufReader::new(file.take(256)).read_until(b'\n', &mut header);
    let is_ours = |pool: &Pool| pool.header().as_bytes() == header;
    if header.is_empty() || [Pool::Note, Pool::Bar, Pool::Song].iter().any(is_ours) {
        return Ok(());
    }
    Err(Error::settings(
        format!("{} is not as `embed` wrote it, and would be lost", path.display()),
        "choose another name for --out, or move that file away",
    ))
}

impl SongVectors<'_> {
    pub(crate) fn write(&self, loaded: &LoadedMusic) -> Result<()> {
        self.music.guard([self.out], Writes::Vectors, loaded)?;
        let model = &loaded.model;
        let layer = self.pooling.layer_of(model)?;
        if self.music.tokens.is_some() {
            self.embed_lines(model, layer)
        } else {
            self.embed_songs(model, layer)
        }
    }

    fn embed_lines(&self, model: &MusicBertInference, layer: usize) -> Result<()> {
        let lines = self.music.lines(model)?;
        let shape = |(index, line): &(usize, Vec<u32>)| {
            (format!("notes.{index}"), vec![line.len() / FIELDS, model.width()])
        };
        let shapes: Vec<_> = lines.iter().map(shape).collect();
        let mut file = VectorFile::create(self.out, &shapes, &BTreeMap::new())?;
        for (_, line) in &lines {
            file.write(&model.embed_line_at(layer, line)?)?;
        }
        file.finish().commit()?;
        log::info!("wrote {} tensors to {}", shapes.len(), self.out.display());
        Ok(())
    }

    fn embed_songs(&self, model: &MusicBertInference, layer: usize) -> Result<()> {
        let table_path = self.out.with_extension("rows.tsv");
        check_table(&table_path)?;
        let mut stream = SongStream::open(&self.music.inputs)?;
        let width = model.width();
        let pool = self.pooling.pool;
        let mut shapes = Vec::new();
        let mut paths = BTreeMap::new();
        for (index, song) in stream.listed().iter().enumerate() {
            shapes.extend(pool.tensor(index, song).map(|(name, rows)| (name, vec![rows, width])));
            shapes.push((format!("song.{index}"), vec![width]));
            paths.insert(format!("file.{index}"), song.path.clone());
        }
        let mut file = VectorFile::create(self.out, &shapes, &paths)?;
        let mut table = AtomicFile::with_contents(&table_path, pool.header().as_bytes())?;
        for (index, song) in stream.songs().enumerate() {
            let song = song?;
            let vectors = model.embed_song_at(layer, &song.notes)?;
            if pool != Pool::Song {
                file.write(&pool.apply(&song.notes, &vectors)?)?;
            }
            file.write(&Pool::Song.apply(&song.notes, &vectors)?)?;
            table.write(pool.describe(index, &song).as_bytes())?;
        }
        AtomicFile::commit_all(vec![file.finish(), table])?;
        log::info!(
            "wrote {} tensors to {}, and what their rows are to {}",
            shapes.len(),
            self.out.display(),
            table_path.display()
        );
        Ok(())
    }
}
