package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.Iterator;
import java.util.List;
import org.junit.jupiter.api.Test;

class RecommitTest {
  private final CommitUnknownException lost = new CommitUnknownException("no reply");

  private static String commitAfter(RuntimeException... failures) {
    Iterator<RuntimeException> next = List.of(failures).iterator();
    return Recommit.untilKnown(
        () -> {
          if (next.hasNext()) {
            throw next.next();
          }
          return "committed";
        });
  }

  @Test
  void aLostReplyIsFollowedUpThroughAnOutage() {
    assertThat(commitAfter(lost, new StorageException("down"))).isEqualTo("committed");
  }

  @Test
  void aRefusalSettlesALostReply() {
    StalePlanException stale = new StalePlanException("compacted");
    assertThatThrownBy(() -> commitAfter(lost, stale)).isSameAs(stale);
  }

  @Test
  void aKnownFailureIsNotRepeated() {
    assertThatThrownBy(() -> commitAfter(new StorageException("denied")))
        .isInstanceOf(StorageException.class);
  }

  @Test
  void anInterruptLeavesTheOutcomeUnknown() {
    Thread.currentThread().interrupt();
    assertThatThrownBy(() -> commitAfter(lost)).isSameAs(lost);
    assertThat(Thread.interrupted()).isTrue();
  }
}
