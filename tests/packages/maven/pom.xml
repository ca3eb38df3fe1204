<?xml version="1.0" encoding="UTF-8"?>
<!-- A user's project. The test gives it the properties `release` and `repository`. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>com.example</groupId>
  <artifactId>user</artifactId>
  <version>1</version>

  <properties>
    <maven.compiler.release>11</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <argLine>--add-opens=java.base/java.nio=ALL-UNNAMED</argLine>
  </properties>

  <repositories>
    <repository>
      <id>lance-indexer</id>
      <url>${repository}</url>
    </repository>
  </repositories>

  <dependencies>
    <dependency>
      <groupId>io.lanceindexer</groupId>
      <artifactId>lance-indexer</artifactId>
      <version>${release}</version>
    </dependency>
    <dependency>
      <groupId>io.lanceindexer</groupId>
      <artifactId>lance-indexer-test-kit</artifactId>
      <version>${release}</version>
      <scope>test</scope>
    </dependency>
    <dependency>
      <groupId>org.apache.arrow</groupId>
      <artifactId>arrow-memory-unsafe</artifactId>
      <version>12.0.1</version>
      <scope>test</scope>
    </dependency>
  </dependencies>

  <build>
    <plugins>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-surefire-plugin</artifactId>
        <version>3.5.4</version>
      </plugin>
    </plugins>
  </build>
</project>
