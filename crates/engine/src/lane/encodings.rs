//! Encodes batches on an intake's thread, while the writer is behind.

use std::sync::Arc;

use fishweir_event::sink::Encoder;
use fishweir_event::{Batch, ThreadPool};

use super::shared_sink::SharedSink;
use crate::routes::{Routed, count};

/// What an intake has encoded of one batch.
#[derive(Debug, Default)]
pub(crate) struct Encodings {
    /// The whole batch, for the lane's sink or the store's logs.
    pub(super) whole: Option<Vec<u8>>,
    /// The events of each output that is written directly.
    shares: Vec<(usize, Vec<u8>)>,
}

impl Encodings {
    pub(super) fn share_of(&self, output: usize) -> Option<&[u8]> {
        self.shares.iter().find(|(known, _)| *known == output).map(|(_, encoded)| &encoded[..])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.whole.is_none() && self.shares.is_empty()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.whole.iter().chain(self.shares.iter().map(|(_, encoded)| encoded)).map(Vec::capacity).sum()
    }

    pub(super) fn into_buffers(self) -> impl Iterator<Item = Vec<u8>> {
        self.whole.into_iter().chain(self.shares.into_iter().map(|(_, encoded)| encoded))
    }
}

/// The encoder of an output whose sink the ingest lane may borrow.
pub(crate) struct ShareEncoder {
    pub(crate) output: usize,
    pub(crate) shared: Arc<SharedSink>,
    pub(crate) encoder: Option<Box<dyn Encoder>>,
}

#[derive(Default)]
pub(crate) struct Encoders {
    pub(crate) whole: Option<Box<dyn Encoder>>,
    pub(crate) shares: Vec<ShareEncoder>,
}

impl Encoders {
    /// Encodes what the writer will need if no sink changes hands meanwhile. It encodes the rest itself.
    pub(super) fn encode(
        &mut self,
        threads: &ThreadPool,
        batch: &mut Batch,
        routed: &Routed,
        new_buffer: impl Fn() -> Vec<u8>,
    ) -> Encodings {
        let encode = |encoder: &mut Option<Box<dyn Encoder>>, batch: &Batch| {
            let (encoder, mut buffer) = (encoder.as_mut()?, new_buffer());
            encoder.encode_on(threads, batch, &mut buffer).ok().map(|()| buffer)
        };
        let (mut encodings, mut direct) = (Encodings::default(), Vec::new());
        for ShareEncoder { output, encoder, .. } in
            self.shares.iter_mut().filter(|it| it.shared.is_borrowed())
        {
            direct.push(*output);
            let taken = &routed.taken[*output];
            if encoder.is_some() && count(taken) > 0 {
                let encoded = batch.with_selected(taken, |own| encode(encoder, own));
                encodings.shares.extend(encoded.map(|encoded| (*output, encoded)));
            }
        }
        if routed.is_taken_whole(&direct) {
            encodings.whole = encode(&mut self.whole, batch);
        }
        encodings
    }
}
