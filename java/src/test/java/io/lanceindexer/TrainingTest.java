package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.Engine;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.ThreadPoolEngine;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.TrainedInRounds;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class TrainingTest {
  private TableSettings settings;

  @BeforeEach
  void writeTable(@TempDir Path folder) {
    TrainedInRounds.writeTable(folder);
    settings =
        TableSettings.of(folder.toString())
            .workers(2)
            .taskMemoryBudget(TrainedInRounds.TASK_MEMORY);
  }

  @Test
  void theThreadPoolRunsTwoRoundsOfTraining() {
    List<Integer> rounds = new ArrayList<>();
    try (DistributedIndexBuilder table = settings.open()) {
      Worker worker = Worker.of(table);
      Engine pool = new ThreadPoolEngine(worker, 2, 1 << 20);
      Engine watched =
          new Engine() {
            @Override
            public List<byte[]> run(Round round, List<Task> tasks, Runnable onTask)
                throws Exception {
              if (round.name().equals("train")) {
                rounds.add(tasks.size());
              }
              return pool.run(round, tasks, onTask);
            }

            @Override
            public Map<Integer, byte[]> shuffle(Round round, Runnable onSplit, Runnable onTask)
                throws Exception {
              return pool.shuffle(round, onSplit, onTask);
            }
          };
      new Driver(worker, watched, Progress.NONE)
          .run(FirstRound.ofBuild(TrainedInRounds.CONFIG.toString(), false));
    }

    assertThat(rounds).hasSize(2).allMatch(tasks -> tasks > 1);
    TrainedInRounds.assertTrained(settings.uri());
  }

  @Test
  void aPlanRunsTheRoundsItself() {
    try (DistributedIndexBuilder table = settings.open()) {
      assertThat(table.plan(TrainedInRounds.CONFIG).rows()).isEqualTo(5000);
    }
  }
}
