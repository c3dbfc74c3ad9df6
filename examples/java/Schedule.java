import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Schedules a task for Worker.java, as docs/protocol.md describes, and prints the reply.
 *
 * <p>It needs Java 17, with kafka-clients, lz4-java, slf4j and Jackson on the class path:
 *
 * <pre>java -cp "$JARS" Schedule.java localhost:9092 dueline hello-1 '{"name": "Ada", "work_ms": 500}'</pre>
 */
public final class Schedule {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final Duration REPLY_WAIT = Duration.ofSeconds(30);

    public static void main(String[] args) throws Exception {
        if (args.length != 4 && args.length != 5) {
            System.err.println("Usage: java Schedule.java BROKERS NAMESPACE TASK_ID PAYLOAD [LEASE_MS]");
            System.exit(2);
        }
        String brokers = args[0];
        String namespace = args[1];
        String taskId = args[2];
        String replyTo = UUID.randomUUID().toString();

        ObjectNode command = JSON.createObjectNode();
        command.put("type", "schedule").put("task_id", taskId).put("reply_to", replyTo);
        command.set("payload", JSON.readTree(args[3]));
        command.putObject("target").put("type", "handler").put("name", "greet");
        if (args.length == 5) {
            command.put("lease_ms", Long.parseLong(args[4]));
        }

        Map<String, Object> config = Map.of("bootstrap.servers", brokers);
        Optional<JsonNode> reply;
        try (var replies = openAtEnd(brokers, namespace + ".replies");
                var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            // Java's default partitioner is murmur2 of the key, as dueline requires.
            producer.send(new ProducerRecord<>(namespace + ".commands", taskId, command.toString())).get();
            reply = awaitReply(replies, replyTo);
        }
        if (reply.isEmpty()) {
            System.err.println("Kafka has the command, but no agent has answered. It takes effect once one runs.");
            System.exit(1);
        }
        System.out.println(reply.get());
        System.exit(reply.get().path("ok").asBoolean() ? 0 : 1);
    }

    /** A consumer that will see every record committed to the topic from now on. */
    private static KafkaConsumer<String, String> openAtEnd(String brokers, String topic) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", brokers, "isolation.level", "read_committed", "allow.auto.create.topics", false);
        var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                .map(each -> new TopicPartition(topic, each.partition()))
                .toList();
        if (partitions.isEmpty()) {
            throw new IllegalStateException(topic + " does not exist; check the namespace, or run `dueline init`");
        }
        consumer.assign(partitions);
        // seekToEnd is lazy, and would miss a quick reply.
        consumer.endOffsets(partitions).forEach(consumer::seek);
        return consumer;
    }

    private static Optional<JsonNode> awaitReply(KafkaConsumer<String, String> replies, String replyTo)
            throws IOException {
        long deadlineNs = System.nanoTime() + REPLY_WAIT.toNanos();
        while (System.nanoTime() - deadlineNs < 0) {
            for (var record : replies.poll(Duration.ofMillis(200))) {
                if (replyTo.equals(record.key())) {
                    return Optional.of(JSON.readTree(record.value()).get(0));
                }
            }
        }
        return Optional.empty();
    }
}
