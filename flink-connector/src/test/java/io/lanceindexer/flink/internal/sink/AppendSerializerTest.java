package io.lanceindexer.flink.internal.sink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.flink.Events;
import io.lanceindexer.testing.Pylance;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.UUID;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The resources are a savepoint's append and its data file. They must never change. */
class AppendSerializerTest {
  private static final String DATA_FILE =
      "110010011110011100111110a0b2824d538ade0300f0de276a.lance";

  private final AppendSerializer serializer = new AppendSerializer();

  private static byte[] frozen(String name) throws IOException {
    try (InputStream bytes = AppendSerializerTest.class.getResourceAsStream(name)) {
      return bytes.readAllBytes();
    }
  }

  @Test
  void anAppendOfVersionOneStillCommits(@TempDir Path table) throws IOException {
    Pylance.run("lance.write_dataset(pa.table({'id': [6]}), sys.argv[1])", table);
    Files.write(table.resolve("data").resolve(DATA_FILE), frozen("append-v1-data.bin"));

    Append append = serializer.deserialize(1, frozen("append-v1.bin"));

    assertThat(append.ticket.series).isEqualTo(new UUID(1, 2));
    assertThat(append.ticket.number).isEqualTo(3);
    assertThat(append.last).isTrue();
    assertThat(append.checkpoint).isNull();
    assertThat(Parts.commit(table, append.ticket.series, append.ticket.number, append.parts))
        .isTrue();
    Events.assertIds(table, LongStream.of(6, 7, 8));
  }

  @Test
  void aNewerVersionAndTruncatedStateAreRefused() {
    assertThatThrownBy(() -> serializer.deserialize(3, frozen("append-v1.bin")))
        .hasMessageContaining("version 3");
    assertThatThrownBy(() -> serializer.deserialize(1, new byte[20]))
        .isInstanceOf(IOException.class);
  }
}
