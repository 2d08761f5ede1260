import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import kiln.*;

/** Results and errors. "pair" gives x + y and x itself. */
public final class ApiTests extends Checks {
    static final String X = "é日本😀", SUM = "𝛴";

    private static void checkPair(Session session) {
        Tensor x = Tensor.of(new float[] {1, 2, 3, 4, 5, 6}, 2, 3), y = Tensor.of(new float[] {10, 20, 30}, 3);
        try (Outputs outputs = session.run(Map.of("y", y, X, x))) {
            same(new float[] {11, 22, 33, 14, 25, 36}, outputs.get(SUM).toFloatArray());
            same(new int[] {2, 3}, outputs.get(0).getShape());
            same(Type.FLOAT32, outputs.get(0).getType());
            x.getBuffer().putFloat(0, -1);
            same(new long[] {1, 2, 3, 4, 5, 6}, outputs.get("same").toLongArray());
        }
    }

    public static void runsOn(String device) {
        Options options = new Options();
        options.device = device;
        options.cacheFolder = new File("cache 😀/new");
        try (Session session = open("pair", options)) {
            same(true, session.getDevice().startsWith(device) && Kiln.getDevices().containsKey(session.getDevice()));
            checkPair(session);
        }
        // The JVM learns of this through a signal, whose handler a driver must not keep.
        fails(ArithmeticException.class, "", () -> same(0, 1 / options.threads));
    }

    public static void describesModels() throws IOException {
        same(true, Kiln.getVersion().matches("\\d+\\.\\d+\\.\\d+"));
        try (Model model = Model.load(Files.readAllBytes(Path.of("pair.onnx")))) {
            same("[" + X + ": FLOAT32[🧮, 3], y: FLOAT32[3]]", model.getInputs().toString());
            same(SUM, model.getOutputs().get(0).getName());
            same(new int[] {-1, 3}, model.getOutputs().get(0).getShape());
            same(Arrays.asList("🧮", null), model.getInputs().get(0).getDimensionNames());
            same("𠮷", model.getMetadata().get("🔑"));
        }
    }

    public static void takesAnyPath() {
        try (Session session = open("日本 😀")) {
            checkPair(session);
        }
        same(KilnException.Status.IO_ERROR, refused("no 😀.onnx", () -> open("no 😀")));
        refused("NUL", () -> open("pair.onnx\0"));
        refused("surrogate", () -> open("\uD83D"));
    }

    public static void loadsFromADescriptor() throws IOException {
        Model model = null;
        try (RandomAccessFile assets = new RandomAccessFile("assets", "r")) {
            long size = new File("pair.onnx").length(), length = assets.length();
            for (File link : new File("/proc/self/fd").listFiles()) {
                if (!link.getCanonicalPath().equals(new File("assets").getCanonicalPath())) continue;
                int descriptor = Integer.parseInt(link.getName());
                refused("descriptor", () -> Model.load(descriptor, length, size));
                refused("descriptor", () -> Model.load(descriptor, -1, -1));
                model = Model.load(descriptor, 5003, size);
            }
        }
        checkPair(new Session(model, onCpu(new Options())));
        refused("descriptor -1", () -> Model.load(-1, 0, 10));
    }

    public static void copiesNothing() {
        ByteBuffer memory = ByteBuffer.allocateDirect(40).order(ByteOrder.nativeOrder());
        Tensor x = Tensor.wrap(memory.position(4), Type.FLOAT32, 1, 3);
        Tensor sum = Tensor.wrap(memory.position(20), Type.FLOAT32, 1, 3);
        memory.clear().asFloatBuffer().put(new float[] {9, 1, 2, 3, 9, 9, 9, 9, 9, 9});
        Session session = open("pair");
        Tensor y = Tensor.of(new int[] {10, 20, 30}, 3).cast(Type.FLOAT32);
        session.runInto(List.of(x, y), List.of(sum, Tensor.allocate(Type.FLOAT32, 1, 3)));
        float[] all = new float[10];
        memory.asFloatBuffer().get(all);
        same(new float[] {9, 1, 2, 3, 9, 11, 22, 33, 9, 9}, all);

        Tensor result = session.run(x, y).get(0);
        result.getBuffer().putFloat(4, 5);
        same(new int[] {21, 25, 63}, session.run(result, y).get(0).toIntArray());
        same(0, session.run(Tensor.allocate(Type.FLOAT32, 0, 3), y).get(0).getBuffer().capacity());
    }

    public static void passesStrings() {
        Tensor result = open("strings").run(Tensor.of(new String[] {X, "", "a"}, 3)).get(0);
        same(List.of(X, "", "a"), result.toStrings());
        refused("no buffer", result::getBuffer);
        refused("STRING", () -> Tensor.allocate(Type.STRING, 1));
    }

    public static void refusesBadTensors() {
        ByteBuffer memory = ByteBuffer.allocateDirect(16).order(ByteOrder.nativeOrder());
        refused("needs 20 bytes", () -> Tensor.wrap(memory, Type.FLOAT32, 5));
        refused("direct", () -> Tensor.wrap(ByteBuffer.allocate(16), Type.UINT8, 4));
        refused("nativeOrder", () -> Tensor.wrap(ByteBuffer.allocateDirect(16), Type.FLOAT32, 4));
        refused("at most 10", () -> Tensor.wrap(memory, Type.UINT8, new int[11]));
        refused("", () -> Tensor.wrap(memory, Type.UINT8, -1, -1));
        refused("", () -> Tensor.wrap(memory, Type.UINT8, 1 << 16, 1 << 16, 1 << 16, 1 << 16));
        refused("aligned", () -> Tensor.wrap(memory.position(1), Type.FLOAT32, 1));
        refused("2 GiB", () -> Tensor.allocate(Type.FLOAT32, 1 << 16, 1 << 16));
        refused("3 values", () -> Tensor.of(new long[3], 2, 2));
        refused("", () -> Tensor.allocate(Type.UINT8, 1).cast(Type.UNKNOWN));
    }

    public static void refusesBadRuns() {
        same(KilnException.Status.INVALID_FILE, refused("", () -> Model.load(new byte[] {8, -1, -1})));
        Options absent = new Options();
        absent.device = "nothing";
        same(KilnException.Status.UNAVAILABLE, refused("no such back end", () -> open("pair", absent)));
        Session session = open("pair");
        Tensor x = Tensor.allocate(Type.FLOAT32, 1, 3), y = Tensor.allocate(Type.FLOAT32, 3);
        same(KilnException.Status.INVALID_ARGUMENT, refused(X, () -> session.run(y, y)));
        refused("2 input", () -> session.run(x));
        refused("\"y\" is missing", () -> session.run(Map.of(X, x)));
        refused("no input \"z\"", () -> session.run(Map.of("z", x)));
        refused("no output \"z\"", () -> session.run(x, y).get("z"));
        refused("2 output", () -> session.runInto(List.of(x, y), List.of(x)));
        refused(SUM, () -> session.runInto(List.of(x, y), List.of(y, x)));
        Tensor fixed = Tensor.wrap(x.getBuffer().asReadOnlyBuffer().order(ByteOrder.nativeOrder()), Type.FLOAT32, 1, 3);
        refused("read-only", () -> session.runInto(List.of(x, y), List.of(fixed, x)));
        fails(NullPointerException.class, "", () -> session.run(x, null));
        checkPair(session);
    }

    /** test_java.py compares the result with the program's. */
    public static void upscales() throws IOException {
        byte[] rows = Files.readAllBytes(Path.of("padded.rgba"));
        Pixels input = new Pixels(ByteBuffer.allocateDirect(rows.length).put(rows).flip(), 21, 13, 4, Type.UINT8, 96);
        Upscaler.Options options = onCpu(new Upscaler.Options());
        options.scale = 3;
        try (Upscaler upscaler = new Upscaler(options)) {
            upscaler.cancel();
            fails(CancellationException.class, "", () -> upscaler.upscale(input));
            upscaler.uncancel();
            Pixels output = upscaler.upscale(input);
            same(List.of(63, 39, 4), List.of(output.getWidth(), output.getHeight(), output.getChannels()));
            byte[] result = new byte[63 * 39 * 4];
            output.getBuffer().get(result);
            Files.write(Path.of("result.rgba"), result);

            refused("must be 63x39", () -> upscaler.upscale(input, input));
            Pixels fixed = new Pixels(output.getBuffer().asReadOnlyBuffer(), 63, 39, 4);
            refused("read-only", () -> upscaler.upscale(input, fixed));
        }
        refused("too few", () -> new Pixels(input.getBuffer(), 21, 14, 4, Type.UINT8, 96));
        refused("too few", () -> new Pixels(input.getBuffer(), Integer.MAX_VALUE, Integer.MAX_VALUE, 4));
        refused("overlap", () -> new Pixels(input.getBuffer(), 21, 13, 4, Type.UINT8, -96));
        refused("", () -> new Upscaler(Model.load(new File("pair.onnx")), options));
    }
}
