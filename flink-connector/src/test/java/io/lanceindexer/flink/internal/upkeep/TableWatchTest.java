package io.lanceindexer.flink.internal.upkeep;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.AlreadyExistsException;
import io.lanceindexer.ConflictException;
import io.lanceindexer.IndexConfig;
import io.lanceindexer.Maintenance;
import io.lanceindexer.StalePlanException;
import io.lanceindexer.StorageException;
import io.lanceindexer.TooFewRowsException;
import java.time.Duration;
import java.util.List;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;

/** Upkeep is due at 100 rows or after a second, and the index wants 50 rows. */
class TableWatchTest {
  private static final KeptIndex INDEX = new KeptIndex(IndexConfig.of("i", "id", "btree"), 50);
  private static final UpkeepJob MAINTENANCE = UpkeepJob.maintenance(Maintenance.defaults(), null);
  private static final UpkeepJob CREATION = UpkeepJob.creation(List.of(INDEX));

  private TableWatch watch = watchThatKeeps(null);
  private long version;

  private static TableWatch watchThatKeeps(Duration age) {
    return new TableWatch(
        new UpkeepRules(
            List.of(INDEX), 100, Duration.ofSeconds(1), true, false, age, Maintenance.defaults()));
  }

  private void see(long rows, long unindexed, int segments, long now) {
    watch.observe(++version, rows, 0, 1, now);
    watch.indexes.get(0).observe(unindexed, segments, false, now);
  }

  private String due(long now) {
    return watch.dueJobs(now).stream()
        .map(job -> job.cleans() ? "clean" : job.isMaintenance() ? "maintain" : "create")
        .collect(Collectors.joining(" "));
  }

  private void maintain(long now) {
    UpkeepJob job = watch.dueJobs(now).get(0);
    watch.started(now);
    watch.succeeded(job);
  }

  @Test
  void maintenanceIsDueAtEnoughRowsOrEnoughAge() {
    see(0, 0, 1, 0);
    assertThat(due(1_000_000)).isEmpty();
    see(1, 1, 1, 10);
    see(99, 99, 1, 500);
    assertThat(due(1009)).isEmpty();
    assertThat(due(1010)).isEqualTo("maintain");
    see(100, 100, 1, 600);
    assertThat(due(600)).isEqualTo("maintain");
  }

  @Test
  void deletionsCountBesideTheRowsThatTakeTheirPlaceAndACompactionDoesNot() {
    see(1000, 0, 1, 0);
    maintain(0);
    watch.observe(++version, 1000, 49, 2, 10);
    assertThat(due(10)).isEmpty();
    watch.observe(++version, 1000, 50, 3, 20);
    assertThat(due(20)).isEqualTo("maintain");
    maintain(20);
    watch.observe(++version, 1000, 0, 1, 30);
    assertThat(due(1_000_000)).isEmpty();
  }

  @Test
  void rowsThatCameDuringAJobAreAsOldAsTheJob() {
    see(100, 100, 1, 0);
    maintain(300);
    see(105, 5, 2, 900);
    assertThat(watch.indexes.get(0).unindexed.lag(900)).isEqualTo(600);
    assertThat(due(1299)).isEmpty();
    assertThat(due(1300)).isEqualTo("maintain");
  }

  @Test
  void whatMaintenanceCannotMendIsNotTriedAgainOnTheSameVersion() {
    see(100, 100, 1, 0);
    maintain(0);
    assertThat(due(1_000_000)).isEmpty();
  }

  @Test
  void aMissingIndexFollowsMaintenanceAndWaitsForItsMinimumAndForMoreThanWereTooFew() {
    see(49, 49, 0, 0);
    assertThat(due(5000)).isEqualTo("maintain");
    see(50, 50, 0, 0);
    assertThat(due(5000)).isEqualTo("maintain create");
    maintain(5000);
    watch.failed(CREATION, new TooFewRowsException("too few"), 5000);
    assertThat(due(9000)).isEmpty();
    see(51, 51, 0, 9000);
    assertThat(due(9000)).contains("create");
  }

  @Test
  void aDamagedIndexIsDueAtOnce() {
    see(0, 0, 1, 0);
    watch.indexes.get(0).observe(0, 1, true, 0);
    assertThat(due(0)).isEqualTo("maintain");
  }

  @Test
  void failuresDoubleThePauseUpToFiveMinutesAndHoldUpNoOtherJob() {
    see(100, 100, 0, 0);
    for (int failures = 0; failures < 70; failures++) {
      watch.failed(MAINTENANCE, new StorageException("no space"), 0);
      long pause = (long) Math.min(300_000, 1000 * Math.pow(2, failures));
      assertThat(due(pause - 1)).isEqualTo("create");
      assertThat(due(pause)).isEqualTo("maintain create");
    }
  }

  @Test
  void aLostRaceBringsNoPause() {
    see(100, 100, 0, 0);
    watch.failed(MAINTENANCE, new StalePlanException("compacted"), 0);
    watch.failed(MAINTENANCE, new ConflictException("dropped"), 0);
    watch.failed(CREATION, new AlreadyExistsException("created"), 0);
    assertThat(due(0)).isEqualTo("maintain create");
  }

  @Test
  void cleanupsComeTenTimesInAnAgeAndOnceMoreWhenTheTableIsQuiet() {
    watch = watchThatKeeps(Duration.ofSeconds(100));
    see(100, 100, 1, 50_000);
    assertThat(due(50_000)).isEqualTo("clean");
    maintain(50_000);
    see(200, 100, 1, 55_000);
    assertThat(due(59_999)).isEqualTo("maintain");
    assertThat(due(60_000)).isEqualTo("clean");
    maintain(60_000);
    see(200, 0, 1, 61_000);

    assertThat(due(160_999)).isEmpty();
    assertThat(due(161_000)).isEqualTo("clean");
    maintain(161_000);
    assertThat(due(1_000_000)).isEmpty();
  }
}
