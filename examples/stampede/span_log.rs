//! A log of time intervals: the origin's queries, or the calls that waited.

use std::time::Duration;

/// One query or wait, timed from the start of the run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) id: u64,
    pub(crate) start: Duration,
    pub(crate) end: Duration,
}

#[derive(Debug, Default)]
pub(crate) struct SpanLog(Vec<Span>);

impl SpanLog {
    pub(crate) fn push(&mut self, span: Span) {
        self.0.push(span);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn count_matching(&self, predicate: impl Fn(&Span) -> bool) -> usize {
        self.0.iter().filter(|span| predicate(span)).count()
    }

    /// Returns the end time of the last span.
    pub(crate) fn get_end_time(&self) -> Duration {
        self.0.iter().map(|span| span.end).max().unwrap_or_default()
    }

    /// Returns the maximum number of concurrent spans.
    pub(crate) fn get_peak_concurrency(&self) -> usize {
        self.build_timeline(self.get_end_time(), 1)[0]
    }

    /// Returns the maximum number of spans that start within any one-second window.
    pub(crate) fn get_peak_start_rate(&self) -> usize {
        let mut starts: Vec<_> = self.0.iter().map(|span| span.start).collect();
        starts.sort_unstable();
        let count_starts_in_window = |(first, &start): (usize, &Duration)| {
            starts[first..].partition_point(|&later| later < start + Duration::from_secs(1))
        };
        let counts = starts.iter().enumerate().map(count_starts_in_window);
        counts.max().unwrap_or(0)
    }

    /// Divides `length` into `bucket_count` intervals, and returns the peak concurrency of each.
    pub(crate) fn build_timeline(&self, length: Duration, bucket_count: usize) -> Vec<usize> {
        let nonempty_spans = self.0.iter().filter(|span| span.start < span.end);
        let mut edges: Vec<(Duration, isize)> =
            nonempty_spans.flat_map(|span| [(span.start, 1), (span.end, -1)]).collect();
        // At equal times, ends sort before starts, so adjacent spans do not overlap.
        edges.sort_unstable();

        let mut edges = edges.into_iter().peekable();
        let mut open_count = 0_usize;
        let get_bucket_peak = |bucket_index| {
            let end = length * bucket_index as u32 / bucket_count as u32;
            let mut peak = open_count;
            while let Some((_, step)) = edges.next_if(|&edge| edge < (end, 1)) {
                open_count = open_count.saturating_add_signed(step);
                peak = peak.max(open_count);
            }
            peak
        };
        (1..=bucket_count).map(get_bucket_peak).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_log(spans: &[(u64, u64)]) -> SpanLog {
        let span = |&(start, end)| Span {
            id: 0,
            start: Duration::from_millis(start),
            end: Duration::from_millis(end),
        };
        SpanLog(spans.iter().map(span).collect())
    }

    #[test]
    fn adjacent_spans_do_not_overlap() {
        assert_eq!(create_log(&[(0, 10), (10, 20), (20, 30)]).get_peak_concurrency(), 1);
        assert_eq!(create_log(&[(0, 11), (10, 20), (20, 30)]).get_peak_concurrency(), 2);
        assert_eq!(create_log(&[]).get_peak_concurrency(), 0);
    }

    #[test]
    fn timeline_counts_span_in_every_covered_bucket() {
        let timeline =
            create_log(&[(5, 30), (12, 13)]).build_timeline(Duration::from_millis(50), 5);
        assert_eq!(timeline, [1, 2, 1, 0, 0]);
    }

    #[test]
    fn peak_start_rate_uses_sliding_window() {
        let log = create_log(&[(0, 1), (900, 901), (1_100, 1_101), (1_800, 1_801)]);
        assert_eq!(log.get_peak_start_rate(), 3);
    }
}
