package io.lanceindexer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.JavaExamples;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import io.lanceindexer.testing.TestCatalog;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectOutputStream;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.stream.IntStream;
import org.assertj.core.api.AbstractThrowableAssert;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class CatalogTest {
  private static final List<String> DB = List.of("db");
  private static final List<String> DOCS = List.of("db", "docs");
  private static final IndexConfig WORDS = IndexConfig.of("words", "text", "fts");

  @TempDir Path folder;

  private static void write(TestCatalog catalog, int rows) {
    catalog.python(
        "from harness.manual import rows\n"
            + "catalog.write('db.docs', rows(int(sys.argv[1])), max_rows_per_file=250)",
        rows);
  }

  private static void assertStockLanceUses(TestCatalog catalog, String index, String column) {
    catalog.python(
        "from harness.answers import assert_covered, assert_equals_scan\n"
            + "assert_covered(catalog.open('db.docs'), sys.argv[1])\n"
            + "assert_equals_scan(catalog.open('db.docs'), *sys.argv[1:])",
        index,
        column);
  }

  private static AbstractThrowableAssert<?, ?> assertListingFails(TableSettings settings) {
    return assertThatThrownBy(
        () -> {
          try (DistributedIndexBuilder table = settings.open()) {
            table.list();
          }
        });
  }

  @Test
  void everyCommitToAManagedTableReachesTheCatalog() {
    try (TestCatalog catalog = TestCatalog.rest(folder);
        DistributedIndexBuilder table = catalog.table("db.docs").open()) {
      write(catalog, 1000);
      table.execute(Tables.BY_ID);
      table.execute(WORDS);
      catalog.python("from harness.manual import rows\ncatalog.open('db.docs').insert(rows(6))");
      table.execute(Upkeep.refresh("by_id"));

      assertThat(table.searchAsJson(Search.text("words", "fox").limit(2000))).hasSize(336);
      table.dropIndex("words");

      assertThat(catalog.commits()).isEqualTo(4);
      assertThat(table.version()).isEqualTo(6);
      assertThat(table.location().isManaged()).isTrue();
      assertStockLanceUses(catalog, "by_id", "id");
    }
  }

  @Test
  void writersThatRaceToCreateATableDeclareItOnce() {
    try (TestCatalog catalog = TestCatalog.rest(folder)) {
      String script =
          "import base64\n"
              + "print(base64.b64encode(pa.schema([('id', pa.int64())]).serialize()).decode())";
      byte[] schema = Base64.getDecoder().decode(catalog.python(script));
      IntStream.range(0, 3)
          .parallel()
          .forEach(
              writer -> {
                try (AppendTable table = new AppendTable(catalog.table("db.docs"))) {
                  table.createIfMissing(schema);
                }
              });

      assertThat(catalog.commits()).isEqualTo(1);
      assertThat(catalog.python("print(catalog.open('db.docs').schema.names)")).isEqualTo("['id']");
      try (AppendTable table = new AppendTable(catalog.table("other.docs"))) {
        assertThatThrownBy(() -> table.createIfMissing(schema))
            .hasMessageContaining("no namespace other");
      }
    }
  }

  @Test
  void namespacesAndTablesAreListedCreatedAndDropped() {
    try (TestCatalog catalog = TestCatalog.dir(folder)) {
      write(catalog, 10);
      Namespace lake = catalog.namespace();
      lake.createNamespace(List.of("archive"));

      assertThat(lake.listNamespaces(List.of())).containsExactly("archive", "db");
      assertThat(lake.listTables(DB)).containsExactly("docs");
      assertThat(lake.locate(DOCS).uri()).startsWith(folder.toString()).endsWith("_db$docs");
      assertThatThrownBy(() -> lake.createNamespace(DB)).isInstanceOf(AlreadyExistsException.class);
      assertThatThrownBy(() -> lake.dropNamespace(DB)).isInstanceOf(InvalidInputException.class);

      lake.dropTable(DOCS);
      assertThat(lake.tableExists(DOCS)).isFalse();
      lake.dropNamespace(DB);
      assertThat(lake.namespaceExists(DB)).isFalse();
      assertThatThrownBy(() -> lake.listTables(DB)).isInstanceOf(NotFoundException.class);
    }
  }

  @Test
  void anOpenBuilderFollowsItsNameToAnotherTable() {
    try (TestCatalog catalog = TestCatalog.rest(folder);
        DistributedIndexBuilder table = catalog.table("db.docs").open()) {
      Search foxes = Search.text("words", "fox").limit(2000);
      write(catalog, 300);
      table.execute(WORDS);
      assertThat(table.searchAsJson(foxes)).hasSize(100);
      SavedBuild old = table.prepare(Tables.BY_ID);

      catalog.namespace().dropTable(DOCS);
      write(catalog, 600);

      assertThatThrownBy(() -> table.commitIndex(old.plan(), old.segments()))
          .isInstanceOf(ConflictException.class);
      table.execute(WORDS);
      assertThat(table.searchAsJson(foxes)).hasSize(200);
    }
  }

  @Test
  void aWorkerOutlivesItsKeysWithoutTheCatalogAndCannotCommit() throws IOException {
    try (TestCatalog catalog = TestCatalog.vending(folder, Duration.ofSeconds(2));
        DistributedIndexBuilder driver = catalog.table("db.docs").open()) {
      write(catalog, 1000);
      Plan plan = driver.plan(IndexConfig.of("by_label", "label", "bitmap"));
      TableLocation first = driver.location();
      TableSettings sent = catalog.table("db.docs").workers(1).forWorkers(first, () -> first);
      ByteArrayOutputStream bytes = new ByteArrayOutputStream();
      new ObjectOutputStream(bytes).writeObject(sent);
      assertThat(bytes.toString(ISO_8859_1))
          .doesNotContain(catalog.secrets().get(0), catalog.options().get("uri"));

      catalog.slowReads(Duration.ofMillis(300));
      List<PartitionResult> partitions = new ArrayList<>();
      try (DistributedIndexBuilder worker = sent.forWorkers(first, driver::location).open()) {
        long expiry = first.expiresAt().orElseThrow().toEpochMilli();
        while (partitions.isEmpty() || System.currentTimeMillis() < expiry + 500) {
          partitions.clear();
          plan.partitionsOf(0).forEach(p -> partitions.add(worker.buildDistributedIndex(plan, p)));
        }
        List<SegmentResult> merged = List.of(worker.mergeMetadata(plan, 0, partitions));
        assertThatThrownBy(() -> worker.commitIndex(plan, merged))
            .hasMessageContaining("a worker's builder cannot commit");
        driver.commitIndex(plan, merged);
      }

      assertThat(catalog.commits()).isEqualTo(1);
      assertStockLanceUses(catalog, "by_label", "label");
      assertListingFails(sent)
          .isInstanceOf(StorageException.class)
          .hasMessageContaining("credentials expired at")
          .hasMessageNotContainingAny(catalog.secrets().toArray(String[]::new));
    }
  }

  @Test
  void errorsNameTheirCauseAndNoToken() {
    try (TestCatalog catalog = TestCatalog.rest(folder)) {
      write(catalog, 10);
      assertListingFails(catalog.table("db.dogs"))
          .isInstanceOf(NotFoundException.class)
          .hasMessageContaining("has no table db.dogs");
      assertListingFails(catalog.table("bd.docs")).hasMessageContaining("has no namespace bd");
      assertListingFails(catalog.table("db.docs").branch("exp"))
          .isInstanceOf(NotFoundException.class)
          .hasMessageContaining("branch 'exp': not found");
      assertListingFails(catalog.table("db$docs")).isInstanceOf(InvalidInputException.class);
      assertListingFails(TableSettings.of(catalog.namespace(), List.of("..", "docs")))
          .isInstanceOf(InvalidInputException.class);

      Map<String, String> wrong = new HashMap<>(catalog.options());
      wrong.put("headers.Authorization", "Bearer stolen");
      assertListingFails(TableSettings.of(Namespace.of("rest", wrong), DOCS))
          .isInstanceOf(StorageException.class)
          .hasMessageContaining("refused: Unauthenticated: Bearer *** is no valid token");

      catalog.refuse();
      assertThatThrownBy(() -> catalog.namespace().tableExists(DOCS))
          .hasMessageContaining("refused: Permission denied")
          .hasMessageNotContaining(catalog.secrets().get(0));
    }
  }

  @Test
  void namesSurviveBeingWrittenAndPathsAreNoNames() {
    List<String> id = List.of("a.b", "c`d", "é f", "plain_1");
    assertThat(Namespace.parseName(Namespace.formatName(id))).isEqualTo(id);
    for (String text : List.of("", "db.", ".docs", "a..b", "`a`b", "`a", "./t", "s3://u:pw@b/t")) {
      assertThatThrownBy(() -> Namespace.parseName(text))
          .isInstanceOf(InvalidInputException.class)
          .hasMessageNotContaining("pw");
    }
  }

  /** Finds {@code events} alone, with options that expire at once. */
  public static final class OneTable implements TableResolver {
    static final CountDownLatch RENEWALS = new CountDownLatch(3);

    private final String uri;

    public OneTable(Map<String, String> options) {
      uri = options.get("events");
    }

    @Override
    public TableLocation resolve(List<String> id) {
      if (!id.equals(List.of("events"))) {
        throw new NotFoundException("no " + id);
      }
      RENEWALS.countDown();
      return TableLocation.of(
          uri, Map.of("expires_at_millis", Long.toString(System.currentTimeMillis() + 400)));
    }
  }

  @Test
  void aResolverFindsTablesAndIsAskedAgainBeforeItsKeysExpire() throws InterruptedException {
    String uri = Tables.events(folder);
    Namespace glue = Namespace.of(OneTable.class.getName(), Map.of("events", uri));
    try (DistributedIndexBuilder table = TableSettings.of(glue, "events").open()) {
      table.execute(Tables.BY_ID);
      OneTable.RENEWALS.await();
    }
    Tables.assertByIdEqualsScan(uri);
    assertThat(glue.tableExists(DOCS)).isFalse();
    assertListingFails(TableSettings.of(Namespace.of("java.lang.String", Map.of()), "events"))
        .hasMessageContaining("give dir, rest, or a TableResolver");
  }

  @Test
  void theManualsExamplesRun() throws Exception {
    try (TestCatalog catalog = TestCatalog.dir(folder.resolve("lake"))) {
      write(catalog, 1000);
      List<Example> examples = new ArrayList<>();
      for (Example example : Manual.examples("java", folder, "docs/catalogs.md")) {
        String code = example.code().replace("/data/lake", catalog.options().get("root"));
        examples.add(new Example(example.toString(), code, folder));
      }
      JavaExamples compiled = new JavaExamples(examples, folder, "Object unused");
      for (Example example : examples) {
        compiled.run(example, folder);
      }
      assertStockLanceUses(catalog, "by_id", "id");
    }
  }
}
