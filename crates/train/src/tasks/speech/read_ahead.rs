//! Threads that load what is about to be needed, in order, while the model computes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Once, PoisonError};

/// The threads wait while so much is ready.
const MOST_READY_BYTES: usize = 256 << 20;
/// Enough for one GPU.
const MOST_THREADS: usize = 8;

/// Something that loads the same item for the same key.
pub(super) trait Source: Send + Sync + 'static {
    type Key: Copy + Eq + Hash + Send;
    type Item: Send;

    fn load(&self, key: Self::Key) -> Self::Item;

    /// The memory that an item takes.
    fn bytes(item: &Self::Item) -> usize;
}

struct State<S: Source> {
    waiting: VecDeque<S::Key>,
    loading: HashSet<S::Key>,
    ready: HashMap<S::Key, S::Item>,
    ready_bytes: usize,
    is_closed: bool,
}

struct Shared<S: Source> {
    source: S,
    state: Mutex<State<S>>,
    changed: Condvar,
}

/// It changes when an item is loaded, never what it is.
pub(super) struct ReadAhead<S: Source> {
    shared: Arc<Shared<S>>,
    threads: Once,
}

impl<S: Source> Shared<S> {
    /// The state, once `is_blocked` is false of it.
    fn state_unless(
        &self,
        mut is_blocked: impl FnMut(&State<S>) -> bool,
    ) -> MutexGuard<'_, State<S>> {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed
            .wait_while(state, |state| is_blocked(state))
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self) -> MutexGuard<'_, State<S>> {
        self.state_unless(|_| false)
    }

    fn work(&self) {
        loop {
            let is_idle = |state: &State<S>| {
                state.waiting.is_empty() || state.ready_bytes >= MOST_READY_BYTES
            };
            let mut state = self.state_unless(|state| !state.is_closed && is_idle(state));
            let Some(key) = state.waiting.pop_front() else { return };
            state.loading.insert(key);
            drop(state);
            // Whoever needs the item then loads it again, and so meets the panic instead of waiting for ever.
            let item = catch_unwind(AssertUnwindSafe(|| self.source.load(key)));
            let mut state = self.state();
            state.loading.remove(&key);
            if let Ok(item) = item {
                state.ready_bytes += S::bytes(&item);
                state.ready.insert(key, item);
            }
            self.changed.notify_all();
        }
    }
}

impl<S: Source> ReadAhead<S> {
    pub(super) fn new(source: S) -> Self {
        let state = State {
            waiting: VecDeque::new(),
            loading: HashSet::new(),
            ready: HashMap::new(),
            ready_bytes: 0,
            is_closed: false,
        };
        Self {
            shared: Arc::new(Shared { source, state: Mutex::new(state), changed: Condvar::new() }),
            threads: Once::new(),
        }
    }

    pub(super) fn source(&self) -> &S {
        &self.shared.source
    }

    /// Starts on these `keys`, and forgets all others.
    pub(super) fn expect(&self, keys: Vec<S::Key>) {
        self.threads.call_once(|| {
            for _ in 0..rayon::current_num_threads().min(MOST_THREADS) {
                let shared = self.shared.clone();
                // Without threads, each item is loaded when it is taken.
                let _ = std::thread::Builder::new()
                    .name("read-ahead".to_owned())
                    .spawn(move || shared.work());
            }
        });
        let mut wanted: HashSet<S::Key> = keys.iter().copied().collect();
        let mut state = self.shared.state();
        state.ready.retain(|key, _| wanted.contains(key));
        state.ready_bytes = state.ready.values().map(S::bytes).sum();
        let is_new = |key: &S::Key| {
            wanted.remove(key) && !state.ready.contains_key(key) && !state.loading.contains(key)
        };
        state.waiting = keys.into_iter().filter(is_new).collect();
        self.shared.changed.notify_all();
    }

    /// The item for `key`, which need not have been expected.
    pub(super) fn take(&self, key: S::Key) -> S::Item {
        let mut state = self.shared.state_unless(|state| state.loading.contains(&key));
        if let Some(item) = state.ready.remove(&key) {
            state.ready_bytes -= S::bytes(&item);
            self.shared.changed.notify_all();
            return item;
        }
        if let Some(place) = state.waiting.iter().position(|&waiting| waiting == key) {
            state.waiting.remove(place);
        }
        drop(state);
        self.shared.source.load(key)
    }
}

impl<S: Source> Drop for ReadAhead<S> {
    fn drop(&mut self) {
        let mut state = self.shared.state();
        state.is_closed = true;
        state.waiting.clear();
        self.shared.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};
    use std::thread::{ThreadId, current};

    use super::*;

    /// Tells of each key that it loads, and gives the thread that did.
    struct Telling(Sender<u32>);

    impl Source for Telling {
        type Key = u32;
        type Item = ThreadId;

        fn load(&self, key: u32) -> ThreadId {
            self.0.send(key).unwrap();
            current().id()
        }

        fn bytes(_: &ThreadId) -> usize {
            1
        }
    }

    #[test]
    fn what_is_expected_is_loaded_once_and_elsewhere_before_it_is_taken() {
        let (sender, loads) = channel();
        let ahead = ReadAhead::new(Telling(sender));
        ahead.expect(vec![1, 2, 2, 3]);
        assert_eq!(loads.iter().take(3).sum::<u32>(), 6);
        ahead.expect(vec![2, 3]);
        assert!(ahead.take(2) != current().id() && ahead.take(3) != current().id());
        assert_eq!(ahead.take(9), current().id());
        drop(ahead);
        assert_eq!(loads.iter().collect::<Vec<_>>(), [9]);
    }
}
