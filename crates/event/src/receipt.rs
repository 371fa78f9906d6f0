use std::fmt;

/// What became of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is synced and committed.
    Committed,
    /// The pipeline stopped first. Its sender should send it again.
    Failed,
}

/// Tells a sender what became of its batch, exactly once. Dropping it reports [`Verdict::Failed`].
pub struct Receipt(Option<Box<dyn FnOnce(Verdict) + Send>>);

impl Receipt {
    /// A receipt that calls `notify`, which must not block.
    pub fn new(notify: impl FnOnce(Verdict) + Send + 'static) -> Self {
        Self(Some(Box::new(notify)))
    }

    /// Reports that the batch is committed.
    pub fn commit(mut self) {
        self.send(Verdict::Committed);
    }

    fn send(&mut self, verdict: Verdict) {
        if let Some(notify) = self.0.take() {
            notify(verdict);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.send(Verdict::Failed);
    }
}

impl fmt::Debug for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Receipt")
    }
}
