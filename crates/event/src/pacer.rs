use std::time::Duration;

/// The pause that doubling starts from. It takes two doublings to reach [`SHORTEST_PAUSE`].
const FIRST_PAUSE: Duration = Duration::from_micros(250);
/// A shorter pause costs more than the wake-ups that it saves.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// Says how long to pause after each read, so that a steady trickle is taken in a few large reads.
///
/// It reads no clock. There is no pause after a quiet spell, and none in a flood. In between, the pause
/// doubles with each read until it reaches its limit, or until a read would take `full_read`.
///
/// ```
/// use std::time::Duration;
///
/// let longest = Duration::from_millis(40);
/// let (mut pacer, mut now) = (fishweir_event::Pacer::new(longest, 65_536), Duration::ZERO);
/// assert_eq!(pacer.pause_after(200, now), Duration::ZERO);
/// for _ in 0..20 {
///     now += Duration::from_millis(1) + pacer.pause_after(200, now);
/// }
/// assert_eq!(pacer.pause_after(200, now), longest);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Pacer {
    longest: Duration,
    full_read: usize,
    pause: Duration,
    last_read: Option<Duration>,
}

impl Pacer {
    /// A pacer that pauses for at most `longest`, which is usually [`Start::gather_delay`]. `full_read` is in
    /// any unit, and should be at most half of what can wait to be read without holding up its sender.
    ///
    /// [`Start::gather_delay`]: crate::source::Start::gather_delay
    pub fn new(longest: Duration, full_read: usize) -> Self {
        Self { longest, full_read, ..Self::default() }
    }

    /// The pause after a read that took `amount`, at the monotonic time `now`.
    pub fn pause_after(&mut self, amount: usize, now: Duration) -> Duration {
        if amount == 0 {
            return Duration::ZERO;
        }
        let elapsed = self.last_read.replace(now).map(|last| now.saturating_sub(last));
        // A read this large may have emptied a full buffer, so it does not show the sender's real rate.
        let is_flood = amount / 2 >= self.full_read;
        self.pause = match elapsed.filter(|elapsed| *elapsed / 2 <= self.longest && !is_flood) {
            Some(elapsed) => {
                let until_full = elapsed.as_secs_f64() * self.full_read as f64 / amount as f64;
                let until_full = Duration::try_from_secs_f64(until_full).unwrap_or(Duration::MAX);
                self.pause.saturating_mul(2).max(FIRST_PAUSE).min(until_full).min(self.longest)
            }
            None => Duration::ZERO,
        };
        if self.pause < SHORTEST_PAUSE { Duration::ZERO } else { self.pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_millis(200);

    /// Reads for ten seconds from a sender of `rate` units a second, and returns each read with its pause.
    fn reads(rate: u32) -> Vec<(usize, Duration)> {
        let (mut pacer, gap) = (Pacer::new(LONGEST, 1000), Duration::from_secs(1) / rate);
        let (mut now, mut taken, mut reads) = (gap, 0, Vec::new());
        while now < Duration::from_secs(10) {
            let sent = now.div_duration_f64(gap) as usize;
            let pause = pacer.pause_after(sent - taken, now);
            reads.push((sent - taken, pause));
            taken = sent;
            now += pause.max(gap).max(Duration::from_micros(100));
        }
        reads
    }

    #[test]
    fn a_trickle_is_read_five_times_a_second() {
        for rate in [20, 100, 4000] {
            let reads = reads(rate);
            assert!(reads.len() < 65, "{} reads at {rate}", reads.len());
            assert!(reads.iter().all(|(_, pause)| *pause <= LONGEST));
        }
    }

    #[test]
    fn a_faster_sender_is_read_before_it_fills_its_buffer() {
        let reads = reads(100_000);
        assert!(reads.len() < 1100 && reads.iter().all(|(amount, _)| *amount <= 1010));
    }

    #[test]
    fn lone_reads_and_floods_get_no_pause() {
        for rate in [1, 2, 5_000_000] {
            assert!(reads(rate).iter().all(|(_, pause)| pause.is_zero()), "at {rate}");
        }
    }
}
