import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeoutException;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs a queue's tasks one at a time, as docs/worker-protocol.md describes. On SIGTERM it ends the task in hand.
 *
 * <p>It needs Java 17, with kafka-clients, lz4-java, slf4j and Jackson on the class path:
 *
 * <pre>java -cp "$JARS" Worker.java localhost:9092 dueline default</pre>
 */
public final class Worker {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Logger LOG = LoggerFactory.getLogger("worker");
    private static final String NAME = "java-" + UUID.randomUUID();
    private static final Map<String, Handler> HANDLERS = Map.of("greet", Worker::greet);

    private static volatile boolean stopping;

    /** Returns the task's result, or throws to have it retried. It must end soon after its thread is interrupted. */
    interface Handler {
        Object handle(JsonNode payload) throws Exception;
    }

    private static Object greet(JsonNode payload) throws InterruptedException {
        String name = payload.required("name").asText();
        Thread.sleep(payload.path("work_ms").asLong());
        return Map.of("greeting", "Hello, " + name);
    }

    public static void main(String[] args) throws InterruptedException {
        if (args.length != 3) {
            System.err.println("Usage: java Worker.java BROKERS NAMESPACE QUEUE");
            System.exit(2);
        }
        // Without any one of its threads the worker would take tasks and lose them. Its leases lapse instead.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            LOG.error("The thread {} failed", thread.getName(), error);
            Runtime.getRuntime().halt(1);
        });
        var stopped = new CompletableFuture<Void>();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            stopped.join();
        }));
        try {
            serve(args[0], args[1], args[2]);
        } catch (RuntimeException error) {
            LOG.error("Cannot go on", error);
            Runtime.getRuntime().halt(1);
        }
        stopped.complete(null);
    }

    private static void serve(String brokers, String namespace, String queue) throws InterruptedException {
        Map<String, Object> membership = Map.of(
                "group.id", namespace + ".workers." + queue,
                "partition.assignment.strategy", CooperativeStickyAssignor.class.getName(),
                "auto.offset.reset", "earliest",
                // A queue's topic appears with its first task.
                "metadata.max.age.ms", 1_000,
                "max.poll.records", 1);
        var link = new Link(brokers, namespace);
        try (var offers = consumer(brokers, membership)) {
            offers.subscribe(List.of(namespace + ".offers." + queue));
            LOG.info("Serving the queue {} as {}", queue, NAME);
            while (!stopping) {
                for (var record : offers.poll(Duration.ofMillis(200))) {
                    awaitInGroup(offers, spawn("attempt", new Attempt(link, parse(record.value()))));
                }
            }
        }
    }

    /** Waits for the thread, polling often enough to stay in the group, and leaves every offer unread. */
    private static void awaitInGroup(KafkaConsumer<String, String> offers, Thread thread) throws InterruptedException {
        for (thread.join(200); thread.isAlive(); thread.join(200)) {
            offers.pause(offers.assignment());
            // A partition that is assigned during this poll is not yet paused.
            for (var early : offers.poll(Duration.ZERO)) {
                offers.seek(new TopicPartition(early.topic(), early.partition()), early.offset());
            }
        }
        offers.resume(offers.paused());
    }

    /** One offer, from start to finish. Its thread sends the heartbeats, and the handler runs on another. */
    private static final class Attempt implements Runnable {
        private static final long GRANT_WAIT_MS = 5_000;
        private static final int FINISH_SENDS_MAX = 3;
        private static final int RESULT_BYTES_MAX = 64 * 1024;

        private final Link link;
        private final JsonNode offer;
        private final String taskId;
        private volatile boolean isStale;

        Attempt(Link link, JsonNode offer) {
            this.link = link;
            this.offer = offer;
            this.taskId = offer.required("task_id").asText();
        }

        @Override
        public void run() {
            try {
                start();
            } catch (InterruptedException error) {
                Thread.currentThread().interrupt();
            }
        }

        private void start() throws InterruptedException {
            long sentAtMs = nowMs();
            CompletableFuture<JsonNode> answer = link.ask(command("start").put("worker", NAME)).reply();
            if (!succeedsWithin(answer, GRANT_WAIT_MS)) {
                LOG.warn("Gave up on starting {}: no answer came", taskId);
                answer.thenAccept(late -> {
                    if (late.path("ok").asBoolean()) {
                        release(late);
                    }
                });
                return;
            }
            JsonNode grant = answer.join();
            if (!grant.path("ok").asBoolean()) {
                LOG.info("Dropped the offer of {}: {}", taskId, grant.at("/error/code").asText());
            } else if (nowMs() - sentAtMs > grant.required("lease_ms").asLong() * 3 / 4) {
                release(grant).join();
            } else {
                work(grant, sentAtMs);
            }
        }

        private void work(JsonNode grant, long leasedAtMs) throws InterruptedException {
            LOG.info("Started {}, attempt {}", taskId, grant.path("attempt"));
            var result = new FutureTask<JsonNode>(this::callHandler);
            var ended = new CountDownLatch(1);
            Thread handling = spawn("handler", () -> {
                result.run();
                ended.countDown();
            });
            if (!keepLease(grant, leasedAtMs, handling, ended)) {
                LOG.warn("Lost the lease on {}", taskId);
                handling.interrupt();
                ended.await();
                return;
            }
            ObjectNode finish = leased("finish", grant);
            try {
                finish.put("outcome", "succeeded").set("result", result.get());
            } catch (ExecutionException failure) {
                // This suits a stopped handler too: a timeout is retried, and an interrupted task is canceled.
                finish.put("outcome", "failed").put("error", failure.getCause().toString());
            }
            report(finish, FINISH_SENDS_MAX).join();
        }

        private JsonNode callHandler() throws Exception {
            String name = offer.at("/target/name").asText();
            if (!HANDLERS.containsKey(name)) {
                throw new IllegalArgumentException("this worker has no handler named " + name);
            }
            JsonNode result = JSON.valueToTree(HANDLERS.get(name).handle(offer.path("payload")));
            // A finish with a larger result is refused, and the attempt would seem lost.
            int size = JSON.writeValueAsBytes(result).length;
            if (size > RESULT_BYTES_MAX) {
                throw new IllegalStateException("the result has " + size + " bytes; the limit is " + RESULT_BYTES_MAX);
            }
            return result;
        }

        /** Sends heartbeats until the handler has ended. False as soon as the lease is lost. */
        private boolean keepLease(JsonNode grant, long leasedAtMs, Thread handling, CountDownLatch ended)
                throws InterruptedException {
            long leaseMs = grant.required("lease_ms").asLong();
            long endsAtMs = leasedAtMs + leaseMs;
            long sentAtMs = leasedAtMs;
            while (!ended.await(Math.min(sentAtMs + leaseMs / 4, endsAtMs) - nowMs(), MILLISECONDS)) {
                sentAtMs = nowMs();
                if (isStale || sentAtMs >= endsAtMs) {
                    return false;
                }
                Request heartbeat = link.ask(leased("heartbeat", grant));
                heartbeat.reply().thenAccept(reply -> obey(reply, handling));
                // Kafka's acknowledgement renews the lease, so the work goes on while no agent answers.
                if (succeedsWithin(heartbeat.stored(), endsAtMs - nowMs())) {
                    endsAtMs = sentAtMs + leaseMs;
                }
            }
            return !isStale;
        }

        private void obey(JsonNode reply, Thread handling) {
            if (!reply.path("ok").asBoolean()) {
                isStale = true;
            }
            if (isStale || reply.path("stop").asBoolean()) {
                handling.interrupt();
            }
        }

        /** Hands back a grant that came too late to use, so that it does not cost the task an attempt. */
        private CompletableFuture<Void> release(JsonNode grant) {
            return report(leased("finish", grant).put("outcome", "released"), FINISH_SENDS_MAX);
        }

        /** Completes once Kafka has the finish, or every send has failed. A second finish changes nothing. */
        private CompletableFuture<Void> report(ObjectNode finish, int sendsLeft) {
            return link.send(finish)
                    .thenRun(() -> LOG.info("Reported {} as {}", taskId, finish.path("outcome").asText()))
                    .exceptionallyCompose(error -> {
                        LOG.warn("Could not report on {}: {}", taskId, error.getMessage());
                        return sendsLeft > 1 ? report(finish, sendsLeft - 1) : CompletableFuture.completedFuture(null);
                    });
        }

        private ObjectNode leased(String type, JsonNode grant) {
            return command(type).set("lease_token", grant.required("lease_token"));
        }

        private ObjectNode command(String type) {
            ObjectNode command = JSON.createObjectNode().put("type", type);
            for (String field : List.of("tenant", "task_id", "run_id")) {
                command.set(field, offer.required(field));
            }
            return command;
        }
    }

    /** A command on its way: first Kafka stores it, and then an agent replies. */
    private record Request(CompletableFuture<Void> stored, CompletableFuture<JsonNode> reply) {}

    /** Sends commands and matches replies to them, for the life of the process. No call blocks. */
    private static final class Link {
        private static final long REPLY_WAIT_MS = 600_000;

        private final String commands;
        private final KafkaProducer<String, String> producer;
        // The producer's send can block for a minute, which is longer than a lease.
        private final Executor sender = Executors.newSingleThreadExecutor();
        private final Map<String, CompletableFuture<JsonNode>> unanswered = new ConcurrentHashMap<>();

        Link(String brokers, String namespace) {
            String topic = namespace + ".replies";
            var replies = consumer(brokers, Map.of());
            List<TopicPartition> partitions = replies.partitionsFor(topic).stream()
                    .map(each -> new TopicPartition(topic, each.partition()))
                    .toList();
            if (partitions.isEmpty()) {
                throw new IllegalStateException(topic + " does not exist; check the namespace, or run `dueline init`");
            }
            replies.assign(partitions);
            // seekToEnd is lazy, and would miss a quick reply.
            replies.endOffsets(partitions).forEach(replies::seek);
            spawn("replies", () -> read(replies));

            commands = namespace + ".commands";
            // Java's default partitioner is murmur2 of the key, as dueline requires.
            Map<String, Object> config = Map.of("bootstrap.servers", brokers);
            producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
            producer.partitionsFor(commands); // Connect now, rather than on the first lease's time.
        }

        CompletableFuture<Void> send(ObjectNode command) {
            var record = new ProducerRecord<>(commands, command.required("task_id").asText(), command.toString());
            var stored = new CompletableFuture<Void>();
            sender.execute(() -> {
                try {
                    producer.send(record, (metadata, error) -> {
                        if (error == null) {
                            stored.complete(null);
                        } else {
                            stored.completeExceptionally(error);
                        }
                    });
                } catch (KafkaException error) {
                    stored.completeExceptionally(error);
                }
            });
            return stored;
        }

        Request ask(ObjectNode command) {
            String id = UUID.randomUUID().toString();
            var reply = new CompletableFuture<JsonNode>();
            unanswered.put(id, reply);
            reply.orTimeout(REPLY_WAIT_MS, MILLISECONDS).whenComplete((value, error) -> unanswered.remove(id));
            return new Request(send(command.put("reply_to", NAME).put("command_id", id)), reply);
        }

        private void read(KafkaConsumer<String, String> replies) {
            while (true) {
                for (var record : replies.poll(Duration.ofSeconds(1))) {
                    if (NAME.equals(record.key())) {
                        parse(record.value()).forEach(this::deliver);
                    }
                }
            }
        }

        private void deliver(JsonNode reply) {
            CompletableFuture<JsonNode> awaited = unanswered.get(reply.path("command_id").asText());
            if (awaited != null) {
                awaited.complete(reply);
            }
        }
    }

    private static KafkaConsumer<String, String> consumer(String brokers, Map<String, Object> extra) {
        var config = new HashMap<>(extra);
        config.put("bootstrap.servers", brokers);
        config.put("isolation.level", "read_committed");
        config.put("allow.auto.create.topics", false);
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }

    private static boolean succeedsWithin(Future<?> future, long limitMs) throws InterruptedException {
        try {
            future.get(limitMs, MILLISECONDS);
            return true;
        } catch (ExecutionException | TimeoutException error) {
            return false;
        }
    }

    private static JsonNode parse(String text) {
        try {
            return JSON.readTree(text);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static Thread spawn(String name, Runnable body) {
        var thread = new Thread(body, name);
        thread.start();
        return thread;
    }

    /** Monotonic, so that setting the clock does not move a lease. */
    private static long nowMs() {
        return System.nanoTime() / 1_000_000;
    }
}
