package io.lanceindexer.flink.internal.upkeep;

import io.lanceindexer.DistributedIndexBuilder;
import java.io.Serializable;
import java.util.UUID;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.operators.MailboxExecutor;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.BoundedOneInput;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.util.ExceptionUtils;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;

/** An operator that works on a thread of its own, so that its task stays free for checkpoints. */
@SuppressWarnings("NullAway.Init") // Flink sets the mailbox and calls open.
abstract class BackgroundOperator<T> extends AbstractStreamOperator<Tuple2<Integer, byte[]>>
    implements OneInputStreamOperator<T, Tuple2<Integer, byte[]>>, BoundedOneInput {
  private static final long serialVersionUID = 1L;

  /** Bounds the memory of unsent messages, and how long they keep a barrier waiting. */
  private static final int UNSENT_MESSAGES = 2;

  private static final long STOP_SECONDS = 60;

  final TableUpkeep upkeep;
  final boolean checkpointed;
  transient DistributedIndexBuilder table;
  transient String spillFolder;

  private transient MailboxExecutor mailbox;
  private transient ExecutorService thread;
  private transient Semaphore unsent;
  private transient int unfinished;

  /** Work for the background thread. */
  @FunctionalInterface
  interface Work {
    void run() throws InterruptedException;
  }

  BackgroundOperator(TableUpkeep upkeep, boolean checkpointed) {
    this.upkeep = upkeep;
    this.checkpointed = checkpointed;
  }

  /** The last work of a bounded input without checkpoints. It runs after all other work. */
  abstract void conclude() throws InterruptedException;

  @Override
  public void setMailboxExecutor(MailboxExecutor executor) {
    super.setMailboxExecutor(executor);
    mailbox = executor;
  }

  @Override
  public void open() throws Exception {
    super.open();
    String[] folders =
        getContainingTask().getEnvironment().getIOManager().getSpillingDirectoriesPaths();
    spillFolder = folders[0];
    table = upkeep.table.spillFolder(spillFolder).open();
    thread = Executors.newSingleThreadExecutor(new ExecutorThreadFactory("lance-index-upkeep"));
    unsent = new Semaphore(UNSENT_MESSAGES);
  }

  /** Queues work. What it throws fails the task, so it handles the failures of indexing itself. */
  final void inBackground(Work work) {
    unfinished++;
    thread.execute(
        () -> {
          try {
            work.run();
            mailbox.execute(() -> unfinished--, "Index work finished");
          } catch (InterruptedException | RejectedExecutionException e) {
            LOG.debug("Index upkeep stops with its task", e);
          } catch (RuntimeException | Error e) {
            failTask(e);
          }
        });
  }

  private void failTask(Throwable cause) {
    try {
      if (!isStopping()) {
        mailbox.execute(() -> ExceptionUtils.rethrow(cause), "Index work failed");
      }
    } catch (RejectedExecutionException e) {
      LOG.debug("Index upkeep failed while its task stopped", cause);
    }
  }

  /** Whether a failure may be no more than the effect of stopping. */
  final boolean isStopping() {
    return thread.isShutdown();
  }

  /** Sends a message to a worker of the next operator, from the background thread. */
  final void send(int worker, UUID round, Serializable body) throws InterruptedException {
    Tuple2<Integer, byte[]> message = Tuple2.of(worker, new Message(round, body).toBytes());
    unsent.acquire();
    mailbox.execute(
        () -> {
          if (!isStopping()) {
            output.collect(new StreamRecord<>(message));
          }
          unsent.release();
        },
        "Index message");
  }

  @Override
  public void endInput() throws InterruptedException {
    if (checkpointed) {
      // The last rows wait for the final checkpoint, which waits for this: see catchUp.
      thread.shutdownNow();
      return;
    }
    inBackground(this::conclude);
    while (unfinished > 0) {
      mailbox.yield();
    }
  }

  @Override
  public void close() throws Exception {
    try {
      if (thread != null) {
        thread.shutdownNow();
        // A commit that has begun runs to its end, and needs the job's classes until then.
        thread.awaitTermination(STOP_SECONDS, TimeUnit.SECONDS);
      }
    } finally {
      if (table != null) {
        table.close();
      }
      super.close();
    }
  }
}
