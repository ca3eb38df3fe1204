package io.lanceindexer.cli;

import static org.assertj.core.api.Assertions.assertThat;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import io.lanceindexer.Tables;
import io.lanceindexer.testing.LanceExtension;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class CommandLineTest {
  private static final String CREATE = "create TABLE by_id --column id --type btree";

  @TempDir Path folder;
  private String table;
  private Path file;

  @BeforeEach
  void writeTable() {
    table = Tables.events(folder);
    file = folder.resolve("build.json");
  }

  /** Requires the exit code, and gives standard output on success and standard error otherwise. */
  private String run(int code, String line) {
    String[] arguments =
        Stream.of(line.split(" "))
            .map(word -> word.replace("TABLE", table).replace("FILE", file.toString()))
            .toArray(String[]::new);
    StringWriter out = new StringWriter();
    StringWriter err = new StringWriter();
    assertThat(Main.run(new PrintWriter(out), new PrintWriter(err), arguments))
        .as(err.toString())
        .isEqualTo(code);
    assertThat((code == 0 ? err : out).toString()).isEmpty();
    return (code == 0 ? out : err).toString();
  }

  @Test
  void takesAnIndexThroughItsLife() throws Exception {
    assertThat(run(0, "list TABLE")).contains("No indexes");
    assertThat(run(0, CREATE + " --workers 2 --memory 64M --with zone_size=128"))
        .startsWith("Committed by_id (btree on id) in version 2: 2,000 rows, 1 new segment");
    Tables.append(table, 10);
    assertThat(run(0, "list TABLE"))
        .containsPattern("by_id +btree +id +behind +1 .* 2,000 rows +10 rows +zone_size=128");
    JsonObject listed = JsonParser.array().from(run(0, "list TABLE --json")).getObject(0);
    assertThat(listed.getInt("unindexed_rows")).isEqualTo(10);

    assertThat(JsonParser.object().from(run(0, "refresh TABLE by_id --json")).getInt("rows"))
        .isEqualTo(10);
    assertThat(run(0, "refresh TABLE by_id")).startsWith("Nothing to do");
    run(0, "optimize TABLE by_id");
    assertThat(run(0, "verify TABLE by_id")).startsWith("by_id is right");
    Tables.assertByIdEqualsScan(table);

    assertThat(run(0, "clean TABLE --dry-run --older-than 0")).startsWith("Would remove 0 files");
    run(0, "drop TABLE by_id");
    assertThat(Tables.indexNames(table)).isEmpty();
  }

  @Test
  void createsSeveralIndexesInOneVersion() throws Exception {
    String three = CREATE + " --and by_label label bitmap --and words text fts with_position=true";
    assertThat(run(2, three + " --no-commit FILE")).contains("--no-commit");
    assertThat(run(2, CREATE + " --and words text --json")).contains("NAME COLUMN TYPE");
    assertThat(run(2, three + " positions")).contains("--and takes KEY=VALUE");
    assertThat(run(2, three + " --and late absent btree")).contains("absent");
    assertThat(Tables.indexNames(table)).isEmpty();

    assertThat(JsonParser.object().from(run(0, three + " --json")).getArray("indexes"))
        .map(JsonObject.class::cast)
        .map(index -> index.getString("name") + " " + index.getInt("version"))
        .containsExactly("by_id 2", "by_label 2", "words 2");
    assertThat(run(0, "list TABLE")).contains("with_position=true");
    Tables.assertByIdEqualsScan(table);
    Tables.assertEqualsScan(table, "by_label", "label = 'é3'");
  }

  @Test
  void maintainsATableOnceAndADryRunNever() throws Exception {
    run(0, CREATE);
    Tables.append(table, 2000);
    assertThat(run(2, "maintain TABLE --with keep_version=1d")).contains("keep_versions");
    assertThat(run(0, "maintain TABLE --dry-run"))
        .startsWith("Would change version 3: from 5 fragments to ")
        .contains("compact ", "by_id (btree, behind): ");
    assertThat(run(0, "list TABLE")).contains("behind");

    JsonObject done = JsonParser.object().from(run(0, "maintain TABLE --json"));
    assertThat(done.getInt("fragments_after")).isLessThan(5);
    assertThat(done.getObject("seconds")).containsKeys("plan", "compact", "build", "commit");
    Tables.assertByIdEqualsScan(table);
    assertThat(run(0, "maintain TABLE --with keep_versions=0"))
        .startsWith("Nothing to rewrite in version " + done.getInt("version"))
        .contains("by_id (btree, current): none", "old versions");
    Tables.assertByIdEqualsScan(table);
  }

  @Test
  void aSavedBuildCommitsLaterAndOnlyOnce() {
    run(0, CREATE + " --no-commit FILE");
    assertThat(Tables.indexNames(table)).isEmpty();
    assertThat(folder.toFile().list()).containsExactlyInAnyOrder("events.lance", "build.json");

    assertThat(run(0, "commit FILE")).startsWith("Committed");
    assertThat(run(0, "commit FILE")).startsWith("Nothing to do");
    Tables.assertByIdEqualsScan(table);
  }

  @Test
  void aSavedBuildThatNoLongerHoldsIsAConflict() {
    run(0, CREATE + " --no-commit FILE");
    Tables.compact(table);
    assertThat(run(3, "commit FILE")).contains("fragment");
    assertThat(Tables.indexNames(table)).isEmpty();
  }

  @Test
  void badUsageAndInputExitWithTwoAndNameTheCause() throws Exception {
    assertThat(run(2, "creat TABLE")).contains("create");
    assertThat(run(2, "create TABLE by_id --column id")).contains("--type");
    assertThat(run(2, CREATE + " --workers 0")).contains("workers");
    assertThat(run(2, CREATE + " --memory lots")).contains("--memory");
    assertThat(run(2, CREATE + " --with zone_size")).contains("KEY=VALUE");
    assertThat(run(2, CREATE + " --index-uuid 7")).contains("--index-uuid");
    assertThat(run(2, CREATE + " --no-commit FILE/below")).contains("cannot write");
    assertThat(run(2, "clean TABLE --older-than 5")).contains("24h");
    assertThat(run(2, "list TABLE.missing")).contains("missing");
    assertThat(run(2, "drop TABLE @absent")).contains("@absent");
    assertThat(run(2, "commit FILE")).contains("build.json");
    Files.writeString(file, "{");
    assertThat(run(2, "commit FILE")).contains("build.json", "saved build");
    assertThat(Tables.indexNames(table)).isEmpty();
  }

  @Test
  void anOptionsValueIsReadFromAFileHoweverAnEditorSavedIt() throws Exception {
    for (String saved : List.of("the,a", "the,a\n", "\uFEFFthe,a\r\n\r\n")) {
      Files.writeString(file, saved);
      assertThat(WithOption.parse("words=@" + file)).isEqualTo(Map.of("words", "the,a"));
    }
    assertThat(WithOption.parse("words=@@home,a@b")).isEqualTo(Map.of("words", "@home,a@b"));

    Files.writeString(file, "128\n");
    run(0, CREATE + " --with zone_size=@FILE");
    assertThat(run(0, "list TABLE")).contains("zone_size=128");
  }

  @Test
  void anOptionsFileThatCannotBeReadIsNamed() throws Exception {
    for (String command : List.of(CREATE, "refresh TABLE by_id", "search TABLE words --text a")) {
      assertThat(run(2, command + " --with key=@FILE")).contains("key", "build.json", "@@");
    }
    assertThat(run(2, CREATE + " --with key=@TABLE")).contains("cannot read", "events.lance");
    Files.writeString(file, "128", StandardCharsets.UTF_16);
    assertThat(run(2, CREATE + " --with key=@FILE")).contains("build.json", "UTF-8");
  }

  @Test
  void aMistypedStorageOptionIsNotEchoed() {
    for (String mistake :
        new String[] {
          "--storage-opton key=s3cret", "--storage-option s3cret", "--storage-opton=key=s3cret"
        }) {
      assertThat(run(2, "list TABLE " + mistake)).doesNotContain("s3cret");
    }
  }

  @Test
  void unitsAreReadAndWritten() {
    assertThat(
            Stream.of("1048576", "1024k", "1MiB", "1 MB").map(new Units.SizeConverter()::convert))
        .containsOnly(1L << 20);
    assertThat(new Units.SizeConverter().convert("1.5G")).isEqualTo(3L << 29);
    assertThat(Units.parseDuration("7d")).isEqualTo(Duration.ofDays(7));
    assertThat(Stream.of(0L, 1023L, 1536L, 5L << 30).map(Units::size))
        .containsExactly("0 B", "1023 B", "1.5 KiB", "5.0 GiB");
    assertThat(Stream.of(0.004, 9.999, 59.99, 754.0, 7384.0).map(Units::time))
        .containsExactly("0.00 s", "10.0 s", "1 min 0 s", "12 min 34 s", "2 h 3 min");
  }

  @Test
  void everyCommandPrintsOneLineOfJson() throws Exception {
    JsonObject saved = JsonParser.object().from(run(0, CREATE + " --no-commit FILE --json"));
    assertThat(saved.getObject("seconds"))
        .containsOnlyKeys("plan", "split", "build", "merge", "total");
    assertThat(JsonParser.object().from(run(0, "commit FILE --json")).getInt("rows"))
        .isEqualTo(2000);
    for (String line :
        List.of(
            "create TABLE words --column text --type fts",
            "search TABLE words --text word1 --limit 1",
            "refresh TABLE by_id",
            "optimize TABLE by_id",
            "verify TABLE by_id",
            "clean TABLE",
            "drop TABLE by_id")) {
      String printed = run(0, line + " --json");
      assertThat(printed).hasLineCount(1);
      assertThat(JsonParser.object().from(printed)).as(line).isNotEmpty();
    }
  }

  @Test
  void aBuildEndsBySayingWhereTheTimeWent() {
    assertThat(run(0, CREATE))
        .containsPattern(
            "\nTook .+ rows/s\\): plan .+, split .+, build .+, merge .+, commit .+\n$");
    assertThat(run(0, "verify TABLE by_id")).containsPattern("\nTook [^(]+: plan .+, verify .+\n$");
  }

  @Test
  void everySpellingOfAPathNamesTheSameTable() throws Exception {
    Path moved = Files.createDirectory(folder.resolve("my data")).resolve("a b.lance");
    Files.move(Path.of(table), moved);
    Path relative = Path.of("").toAbsolutePath().relativize(moved);
    table = relative + "/";
    run(0, CREATE + " --no-commit FILE");
    run(0, "commit FILE");

    for (Object spelling :
        List.of(
            moved,
            moved + "//",
            "./" + relative,
            folder + "/my data/../my data/a b.lance",
            moved.toUri(),
            "file://" + moved,
            "file://localhost" + moved + "/",
            "file:" + moved)) {
      table = spelling.toString();
      assertThat(run(0, "list TABLE")).as(table).contains("by_id");
    }
  }
}
