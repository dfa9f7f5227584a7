#!/bin/sh
# Runs CuratorLock.java on Debian's jars: apt install libcurator-recipes-java libgoogle-gson-java
# With --classpath it only prints where they are.
for jar in curator-client curator-framework curator-recipes zookeeper zookeeper-jute guava gson slf4j-api slf4j-nop; do
    classpath=${classpath:+$classpath:}/usr/share/java/$jar.jar
done
[ "${1:-}" != --classpath ] || exec echo "$classpath"
exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto -cp "$classpath" "$(dirname -- "$0")/CuratorLock.java"
