import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMultiLock;
import org.apache.curator.retry.RetryNTimes;

/**
 * An adapter for Apache Curator's InterProcessMutex, of which it takes one for each name. A mutex
 * belongs to the thread that took it, so each client has a thread.
 */
public final class CuratorLock {
  private static final ThreadLocal<InterProcessMultiLock> HELD = new ThreadLocal<>();
  private static CuratorFramework curator;

  private CuratorLock() {}

  /** The session is the lease, so it is opened by the first request that names one. */
  private static synchronized CuratorFramework session(int leaseMs) {
    if (curator == null) {
      String servers = System.getenv("LOCKBENCH_ZOOKEEPER");
      curator = CuratorFrameworkFactory.newClient(servers, leaseMs, 3000, new RetryNTimes(3, 50));
      curator.start();
    }
    return curator;
  }

  private static boolean acquire(JsonObject request) throws Exception {
    List<String> paths = new ArrayList<>();
    request.getAsJsonArray("names").forEach(name -> paths.add("/" + name.getAsString()));
    HELD.set(new InterProcessMultiLock(session(request.get("lease_ms").getAsInt()), paths));
    return HELD.get().acquire(request.get("wait_ms").getAsLong(), TimeUnit.MILLISECONDS);
  }

  private static void serve(JsonObject request) {
    JsonObject reply = new JsonObject();
    reply.add("id", request.get("id"));
    try {
      String call = request.get("call").getAsString();
      if (call.equals("release")) {
        HELD.get().release();
      }
      // The client's heartbeats renew the session by themselves.
      reply.addProperty("ok", !call.equals("acquire") || acquire(request));
    } catch (Exception error) {
      reply.addProperty("error", error.toString());
    }
    System.out.println(reply);
  }

  /** Answers requests until its input ends. */
  public static void main(String[] arguments) throws IOException {
    Map<String, ExecutorService> threads = new HashMap<>();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      JsonObject request = JsonParser.parseString(line).getAsJsonObject();
      String client = String.valueOf(request.get("client"));
      threads.computeIfAbsent(client, any -> Executors.newSingleThreadExecutor());
      threads.get(client).execute(() -> serve(request));
    }
    System.exit(0);
  }
}
