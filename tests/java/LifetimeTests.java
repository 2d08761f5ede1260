import java.io.File;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import kiln.*;

/** Closing, cancelling and leaks. "negate" takes a vector of any length, and "endless" runs until it is cancelled. */
public final class LifetimeTests extends Checks {
    private static void isClosed(String name, Runnable action) {
        fails(IllegalStateException.class, "the " + name + " is closed", action);
    }

    public static void closedObjectsRefuseCalls() {
        Model model = Model.load(new File("negate.onnx"));
        Session session = new Session(model, onCpu(new Options()));
        Upscaler upscaler = new Upscaler(onCpu(new Upscaler.Options()));
        Cancellation cancellation = new Cancellation();
        Tensor x = Tensor.of(new float[] {1}, 1), result = session.run(x).get(0);
        for (Resource each : List.of(model, model, upscaler, upscaler, cancellation, cancellation, result, result))
            each.close();
        isClosed("Model", model::getInputs);
        isClosed("Model", () -> new Session(model));
        isClosed("Tensor", result::getBuffer);
        isClosed("Tensor", () -> session.run(result));
        isClosed("Tensor", () -> session.runInto(List.of(x), List.of(result)));
        isClosed("Cancellation", () -> session.run(Map.of("x", x), cancellation));
        isClosed("Upscaler", () -> upscaler.upscale(new Pixels(ByteBuffer.allocateDirect(1), 1, 1, 1)));
        Outputs last = session.run(x);
        session.close();
        session.close();
        isClosed("Session", () -> session.run(x));
        session.cancel();
        upscaler.cancel();
        cancellation.cancel();
        same(new float[] {-1}, last.get(0).toFloatArray());
    }

    public static void buffersOutliveTheirTensors() throws InterruptedException {
        Session session = open("negate");
        Tensor x = Tensor.allocate(Type.FLOAT32, 1 << 16);
        List<FloatBuffer> kept = new ArrayList<>();
        for (int i = 0; i < 6; i++) {
            x.getBuffer().putFloat(4000, i);
            try (Outputs outputs = session.run(x)) {
                kept.add(outputs.get(0).getBuffer().asFloatBuffer());
            }
            collect();
        }
        session.close();
        for (int i = 0; i < kept.size(); i++) same(-(float)i, kept.get(i).get(1000));
    }

    /** Gives what the call returned or threw, once it is within the library. */
    private static CompletableFuture<Object> start(Runnable call) throws InterruptedException {
        CompletableFuture<Object> outcome = new CompletableFuture<>();
        Thread thread = new Thread(() -> {
            try {
                call.run();
                outcome.complete("returned");
            } catch (RuntimeException thrown) {
                outcome.complete(thrown.getClass());
            }
        });
        thread.start();
        for (StackTraceElement[] stack; !outcome.isDone(); Thread.sleep(1))
            if ((stack = thread.getStackTrace()).length > 0 && stack[0].isNativeMethod() &&
                stack[0].getMethodName().matches("run|upscale"))
                break;
        return outcome;
    }

    public static void aCancellationStopsOnlyItsOwnRuns() throws Exception {
        Session session = open("endless");
        Map<String, Tensor> inputs = Map.of("x", Tensor.of(new float[] {1}, 1));
        Cancellation first = new Cancellation(), second = new Cancellation();
        CompletableFuture<Object> one = start(() -> session.run(inputs, first));
        CompletableFuture<Object> other = start(() -> session.run(inputs, second));
        first.cancel();
        same(CancellationException.class, one.get());
        fails(CancellationException.class, "", () -> session.run(inputs, first));
        same(false, other.isDone());
        second.close();
        second.cancel();
        same(CancellationException.class, other.get());
    }

    public static void closingDuringACallIsSafe() throws Exception {
        Session session = open("endless");
        Tensor x = Tensor.of(new float[] {1}, 1);
        CompletableFuture<Object> run = start(() -> session.run(x));
        session.close();
        x.close();
        collect();
        same(false, run.isDone());
        for (; !run.isDone(); Thread.sleep(1)) session.cancel();
        same(CancellationException.class, run.get());

        Upscaler upscaler = new Upscaler(onCpu(new Upscaler.Options()));
        Pixels picture = new Pixels(ByteBuffer.allocateDirect(200 * 200), 200, 200, 1);
        CompletableFuture<Object> upscaling = start(() -> upscaler.upscale(picture));
        upscaler.close();
        same("returned", upscaling.get());
    }

    public static void closingRacesWithRuns() throws Exception {
        for (int round = 0; round < 30; round++) {
            Session session = open("negate");
            Tensor x = Tensor.of(new float[] {round}, 1).cast(Type.FLOAT32);
            float[] expected = {-(float)round};
            Runnable runs = () -> isClosed(expected[0] % 2 == 0 ? "Session" : "Tensor", () -> {
                while (true) same(expected, session.run(x).get(0).toFloatArray());
            });
            CompletableFuture<?> other = CompletableFuture.runAsync(runs, task -> new Thread(task).start());
            CompletableFuture<?> another = CompletableFuture.runAsync(runs, task -> new Thread(task).start());
            Thread.sleep(3);
            (round % 2 == 0 ? session : x).close();
            CompletableFuture.allOf(other, another).get();
        }
    }

    private static void collect() throws InterruptedException {
        System.gc();
        Thread.sleep(5);
    }

    private static long residentKibibytes() throws IOException {
        String status = Files.readString(Path.of("/proc/self/status"));
        return Long.parseLong(status.replaceAll("(?s).*RssAnon:\\s*(\\d+).*", "$1"));
    }

    /** The heap is resident from the start, so growth is native memory. A leak on the heap would exhaust that. */
    private static void grows(long mostKibibytes, int runs, int length, Consumer<Tensor> run) throws Exception {
        ByteBuffer buffer = Tensor.allocate(Type.FLOAT32, length).getBuffer();
        long before = 0;
        for (int i = -runs / 4; i < runs; i++) {
            if (i == 0) before = residentKibibytes();
            if (i % 2500 == 0) collect();
            try (Tensor x = Tensor.wrap(buffer, Type.FLOAT32, length)) {
                run.accept(x);
            }
        }
        long growth = residentKibibytes() - before;
        if (growth > mostKibibytes) throw new AssertionError(runs + " runs took " + growth + " KiB");
        System.out.println(runs + " runs: " + growth + " KiB");
    }

    /** One smallest allocation lost in each run would be 3 MiB. */
    public static void runsLeakNothing() throws Exception {
        Session session = open("negate");
        grows(1024, 100_000, 16, x -> {
            try (Cancellation cancellation = new Cancellation();
                 Outputs outputs = session.run(Map.of("x", x), cancellation)) {
                same(16, outputs.get(0).toLongArray().length);
                session.runInto(List.of(x), outputs);
            }
            refused("1 input", () -> session.run(x, x));
        });
    }

    /** Otherwise they would take 230 and 800 MiB. */
    public static void theCollectorFreesWhatIsLeft() throws Exception {
        Session session = open("negate");
        grows(100 << 10, 20_000, 3000, session::run);
        grows(500 << 10, 200, 1 << 20, x -> {
            try (Outputs outputs = session.run(x)) {
                outputs.get(0).getBuffer();
            }
        });
    }
}
