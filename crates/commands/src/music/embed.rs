//! `embed`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use candle_core::Tensor;
use ferroseq_data::music::{FIELDS, Field, ListedSong, Song, SongStream};
use ferroseq_data::{AtomicFile, table_cell};
use ferroseq_model::{Error, MusicBertInference, Resolver, Result, VectorFile, Writes};

use super::inputs::MusicInputs;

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

    /// Writes that tensor, from the `vectors` of the notes. Returns the song's lines of the table.
    fn write(
        self,
        index: usize,
        song: &Song,
        vectors: &Tensor,
        out: &mut VectorFile,
    ) -> Result<String> {
        let file = table_cell(&song.path);
        let mut lines = String::new();
        match self {
            Self::Note => {
                out.write(vectors)?;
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
                    out.write(&vectors.narrow(0, first, count)?.mean(0)?)?;
                    let onsets = song.origins.notes[first..][..count].iter().map(|note| note.onset);
                    let onset = onsets.min().unwrap_or(0);
                    let bar = notes[0].get(Field::Bar);
                    let _ = writeln!(lines, "bars.{index}\t{row}\t{file}\t{bar}\t{onset}\t{count}");
                    first += count;
                }
            }
            Self::Song => lines = format!("song.{index}\t{file}\t{}\n", song.notes.len()),
        }
        Ok(lines)
    }
}

/// Writing a vector for each note or bar, and for each song.
#[derive(Debug, clap::Args)]
pub struct Embed {
    /// The safetensors file to write: notes.i for line or song i, and song.i, the mean of a song's notes.
    /// For MIDI files, NAME.rows.tsv beside it says what each row is
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Take the vectors after this layer, from 1; 0 is before the first [default: the last]
    #[arg(long, value_name = "N")]
    layer: Option<usize>,
    /// With MIDI files: what a row stands for
    #[arg(long, value_name = "UNIT", default_value = "note", conflicts_with = "tokens")]
    pool: Pool,
    #[command(flatten)]
    music: MusicInputs,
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

impl Embed {
    /// Carries the command out.
    pub fn run(self) -> Result<()> {
        let (model, _) = self.music.load([&self.out], Writes::Vectors)?;
        let layers = model.model().config().layers();
        let layer = self.layer.unwrap_or(layers);
        if layer > layers {
            return Err(Resolver::invalid("layer", layer, &format!("the model has {layers}")));
        }
        if self.music.tokens.is_some() {
            self.embed_lines(&model, layer)
        } else {
            self.embed_songs(&model, layer)
        }
    }

    fn embed_lines(&self, model: &MusicBertInference, layer: usize) -> Result<()> {
        let lines = self.music.lines(model)?;
        let shape = |(index, line): &(usize, Vec<u32>)| {
            (format!("notes.{index}"), vec![line.len() / FIELDS, model.width()])
        };
        let shapes: Vec<_> = lines.iter().map(shape).collect();
        let mut file = VectorFile::create(&self.out, &shapes, &BTreeMap::new())?;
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
        let mut shapes = Vec::new();
        let mut paths = BTreeMap::new();
        for (index, song) in stream.listed().iter().enumerate() {
            shapes.extend(
                self.pool.tensor(index, song).map(|(name, rows)| (name, vec![rows, width])),
            );
            shapes.push((format!("song.{index}"), vec![width]));
            paths.insert(format!("file.{index}"), song.path.clone());
        }
        let mut file = VectorFile::create(&self.out, &shapes, &paths)?;
        let mut table = AtomicFile::with_contents(&table_path, self.pool.header().as_bytes())?;
        for (index, song) in stream.songs().enumerate() {
            let song = song?;
            let vectors = model.embed_song_at(layer, &song.notes)?;
            table.write(self.pool.write(index, &song, &vectors, &mut file)?.as_bytes())?;
            file.write(&vectors.mean(0)?)?;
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
