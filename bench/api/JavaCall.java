import java.io.File;
import java.nio.ByteBuffer;
import java.util.List;
import kiln.Model;
import kiln.Options;
import kiln.Outputs;
import kiln.Session;
import kiln.Tensor;
import kiln.Type;

/** What a call costs from Java. java_call.py runs it. */
public final class JavaCall {
    private static final int CALLS = 1_000_000;
    static float[] result;

    /** The mean, so that the garbage collector's share is in it. The first round lets the JIT compile. */
    private static void time(String name, Runnable call) {
        double microseconds = 0;
        for (int round = 0; round < 2; round++) {
            long began = System.nanoTime();
            for (int i = 0; i < CALLS; i++) call.run();
            microseconds = (System.nanoTime() - began) / 1e3 / CALLS;
        }
        System.out.printf("%6.2f us  %s%n", microseconds, name);
    }

    public static void main(String[] arguments) {
        Options options = new Options();
        options.device = "cpu";
        options.threads = 1;
        try (Model model = Model.load(new File(arguments[0])); Session session = new Session(model, options)) {
            int[] shape = model.getInputs().get(0).getShape();
            List<Tensor> inputs = List.of(Tensor.allocate(Type.FLOAT32, shape));
            List<Tensor> targets = List.of(Tensor.allocate(Type.FLOAT32, shape));
            ByteBuffer buffer = inputs.get(0).getBuffer();
            time("Java: the same, and a copy of the output", () -> {
                try (Tensor input = Tensor.wrap(buffer, Type.FLOAT32, shape); Outputs outputs = session.run(input)) {
                    result = outputs.get(0).toFloatArray();
                }
            });
            time("Java: runInto(), with tensors that are kept", () -> session.runInto(inputs, targets));
        }
    }
}
