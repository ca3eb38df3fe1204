package io.lanceindexer;

import static io.lanceindexer.Tables.BY_ID;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.internal.jni.CallWatch;
import io.lanceindexer.testing.LanceExtension;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.apache.arrow.memory.RootAllocator;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

/** A store that never answers holds a call in native code for as long as a test needs. */
@ExtendWith(LanceExtension.class)
class CancellationTest {
  private static final int PATIENCE_MILLIS = 20_000;

  private ServerSocket store;
  private DistributedIndexBuilder table;

  @BeforeEach
  void openATableOnASilentStore() throws IOException {
    store = new ServerSocket(0, 10, InetAddress.getByName("127.0.0.1"));
    store.setSoTimeout(PATIENCE_MILLIS);
    table = TableSettings.of("s3://bucket/t.lance").storageOptions(keys("FIRSTKEY")).open();
  }

  @AfterEach
  void close() throws IOException {
    table.close();
    store.close();
  }

  private Map<String, String> keys(String keyId) {
    return Map.of(
        "aws_endpoint", "http://127.0.0.1:" + store.getLocalPort(),
        "allow_http", "true",
        "aws_region", "us-east-1",
        "aws_access_key_id", keyId,
        "aws_secret_access_key", "dummy");
  }

  /** Cancels a call once its request has arrived. Gives the request, when the client hangs up. */
  private String cancel(Runnable call, Consumer<Thread> how, Class<?> thrown) throws Exception {
    FutureTask<Void> task = new FutureTask<>(call, null);
    Thread caller = new Thread(task);
    caller.start();
    try (Socket client = store.accept()) {
      client.setSoTimeout(PATIENCE_MILLIS);
      BufferedReader in = new BufferedReader(new InputStreamReader(client.getInputStream(), UTF_8));
      StringBuilder request = new StringBuilder(in.readLine());
      how.accept(caller);
      in.lines().forEach(request::append);
      assertThatThrownBy(task::get).cause().isInstanceOf(thrown);
      return request.toString();
    }
  }

  @Test
  void aTimeoutStopsSearchesAndLookupsAndTheirRequests() throws Exception {
    DistributedIndexBuilder hasty = table.withTimeout(Duration.ofSeconds(1));
    cancel(
        () -> hasty.searchAsJson(Search.text("words", "fox")), it -> {}, TimedOutException.class);
    try (RootAllocator allocator = new RootAllocator()) {
      Lookup lookup = Lookup.matching("id = 1");
      cancel(() -> hasty.lookup(lookup, allocator), it -> {}, TimedOutException.class);
    }
  }

  @Test
  void anInterruptStopsACallAndStaysSet() throws Exception {
    AtomicBoolean stillInterrupted = new AtomicBoolean();
    Runnable call =
        () -> {
          try {
            table.execute(BY_ID);
          } finally {
            stillInterrupted.set(Thread.interrupted());
          }
        };
    cancel(call, Thread::interrupt, CancelledException.class);
    assertThat(stillInterrupted).isTrue();
  }

  @Test
  void aCloseStopsACall() throws Exception {
    cancel(table::list, caller -> table.close(), CancelledException.class);
  }

  @Test
  void anEnginesSignalStopsACallAndWhatItThrowsIsRethrown() throws Exception {
    AtomicBoolean killed = new AtomicBoolean();
    cancel(watched(killed::get), caller -> killed.set(true), CancelledException.class);

    AtomicInteger divisor = new AtomicInteger(1);
    cancel(watched(() -> 1 / divisor.get() == 0), c -> divisor.set(0), ArithmeticException.class);
  }

  private Runnable watched(BooleanSupplier signal) {
    return () -> {
      try (CallWatch unused = CallWatch.cancelWhen(signal)) {
        table.list();
      }
    };
  }

  @Test
  void requestsAreSignedWithRotatedKeys() throws Exception {
    assertThat(cancel(table::list, Thread::interrupt, CancelledException.class))
        .contains("Credential=FIRSTKEY/");
    table.updateStorageOptions(keys("SECONDKEY"));
    Thread.sleep(1000);
    assertThat(cancel(table::list, Thread::interrupt, CancelledException.class))
        .contains("Credential=SECONDKEY/");
  }

  @Test
  void anInterruptedThreadPoolCommitsNothing(@TempDir Path folder) {
    String uri = Tables.events(folder);
    for (Stage during : new Stage[] {Stage.SPLIT, Stage.BUILD, Stage.MERGE, Stage.COMMIT}) {
      ProgressListener interrupt =
          (stage, done, total) -> {
            if (stage == during) {
              Thread.currentThread().interrupt();
            }
          };
      try (DistributedIndexBuilder local = DistributedIndexBuilder.open(uri)) {
        assertThatThrownBy(() -> local.execute(BY_ID, interrupt))
            .isInstanceOf(CancelledException.class);
      }
      assertThat(Thread.interrupted()).isTrue();
    }
    assertThat(Tables.indexNames(uri)).isEmpty();
  }

  @Test
  void aCommitThatHasBegunIsNotStopped(@TempDir Path folder) {
    String uri = Tables.events(folder);
    DistributedIndexBuilder local = DistributedIndexBuilder.open(uri);
    SavedBuild build = local.prepare(BY_ID, ProgressListener.NONE);

    // The signal is the last thing asked before a commit begins.
    try (CallWatch unused =
        CallWatch.cancelWhen(
            () -> {
              Thread.currentThread().interrupt();
              local.close();
              return false;
            })) {
      assertThat(local.commitIndex(build.plan(), build.segments()).changed()).isTrue();
    }
    assertThat(Thread.interrupted()).isTrue();
    Tables.assertByIdEqualsScan(uri);
  }
}
