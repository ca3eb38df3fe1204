package io.lanceindexer.internal.engine;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.grack.nanojson.JsonObject;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.Native;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;

/**
 * One round of a job: the state that its tasks share, which only the native library reads, and
 * their schedule. It holds no credentials.
 *
 * <p>The schedule stays with the driver. A serialized copy has only what a task or the next step of
 * the job needs.
 */
public final class Round implements Serializable {
  private static final long serialVersionUID = 1L;

  /** The stage whose rounds make a plan. */
  static final String PLAN = "plan";

  /** The round that adds tasks to the merge of large segments. */
  static final String COPY = "copy";

  private static final int FIRST_INPUT = 3;

  final byte[] state;
  private final String stage;
  private final String name;
  private final boolean isLast;
  private final boolean shuffles;

  private transient List<Integer> splits;
  private transient List<Task> tasks = new ArrayList<>();
  private transient byte[] plan;
  transient int resumedSplits;
  transient int resumedTasks;

  /** Takes the parts that {@code jobs.rs} gives. */
  Round(byte[][] parts) {
    JsonObject schedule = Json.parse(new String(parts[0], UTF_8));
    state = parts[1];
    plan = parts[2];
    stage = schedule.getString("stage");
    name = schedule.getString("name");
    isLast = schedule.getBoolean("is_last");
    splits = Json.integers(schedule, "splits");
    shuffles = !splits.isEmpty();
    resumedSplits = schedule.getInt("resumed_splits");
    resumedTasks = schedule.getInt("resumed_tasks");
    for (int number : Json.objects(schedule, "tasks", task -> task.getInt("number"))) {
      tasks.add(new Task(number, parts[FIRST_INPUT + tasks.size()]));
    }
  }

  private void readObject(ObjectInputStream in) throws IOException, ClassNotFoundException {
    in.defaultReadObject();
    splits = List.of();
    tasks = List.of();
    plan = Worker.NO_INPUT;
  }

  String stage() {
    return stage;
  }

  /** What its tasks do, for an engine's user interface. */
  public String name() {
    return name;
  }

  /** Whether the job has no plan yet. */
  public boolean isPlanning() {
    return stage.equals(PLAN);
  }

  /** Whether the job is ready to finish. Such a round has no tasks. */
  public boolean isLast() {
    return isLast;
  }

  /** Whether it has splits, whose blocks must reach its tasks. */
  public boolean shuffles() {
    return shuffles;
  }

  /** The splits, which run before the tasks. */
  public List<Integer> splits() {
    return splits;
  }

  /** The tasks, ascending. */
  public List<Task> tasks() {
    return Collections.unmodifiableList(tasks);
  }

  /** The numbers of the tasks. */
  public List<Integer> taskNumbers() {
    return tasks.stream().map(Task::number).collect(Collectors.toList());
  }

  /** The bytes of a build's plan, in the round that builds its partitions. */
  public Optional<byte[]> plan() {
    return plan.length == 0 ? Optional.empty() : Optional.of(plan);
  }

  /** A new first round, if starting again can mend a failure in this one. */
  public Optional<Round> recover(RuntimeException failure) {
    String message = String.valueOf(failure.getMessage());
    return Optional.ofNullable(Native.recoverJob(state, failure.getClass().getName(), message))
        .map(Round::new);
  }
}
