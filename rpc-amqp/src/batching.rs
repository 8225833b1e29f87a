//! Letting a batch fill before it is written, with no timer.

/// Bounds the wait while senders keep coming.
const MOST_TURNS: usize = 4;

/// Lets the tasks that are ready run, and does so again as long as they add to the batch whose `size` is given.
///
/// One turn is not enough, since those tasks wake others, and some run on other threads.
pub(crate) async fn while_it_grows(mut size: impl FnMut() -> usize) {
    let mut before = size();
    for _ in 0..MOST_TURNS {
        tokio::task::yield_now().await;
        if std::mem::replace(&mut before, size()) == before {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn turns(mut sizes: impl Iterator<Item = usize>) -> usize {
        let mut looks = 0;
        while_it_grows(|| {
            looks += 1;
            sizes.next().unwrap()
        })
        .await;
        looks - 1
    }

    #[tokio::test]
    async fn it_ends_when_a_turn_adds_nothing_or_after_the_most_turns() {
        assert_eq!(turns([1, 1].into_iter()).await, 1);
        assert_eq!(turns([1, 5, 9, 9].into_iter()).await, 3);
        assert_eq!(turns(1..).await, MOST_TURNS);
    }
}
