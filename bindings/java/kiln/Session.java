package kiln;

import java.util.List;
import java.util.Map;

/** A model prepared for a device. Any number of threads may run it at once. */
public final class Session extends Resource {
    private final List<String> inputNames, outputNames;
    private final String device;

    public Session(Model model) { this(model, new Options()); }

    /** Kernels are chosen and compiled by the first run with each shape. */
    public Session(Model model, Options options) {
        this(model.names(false), model.names(true), create(model, options));
    }

    private Session(List<String> inputNames, List<String> outputNames, long pointer) {
        super(pointer, Native::releaseSession);
        this.inputNames = inputNames;
        this.outputNames = outputNames;
        device = Native.decode(with(Native::sessionDevice));
    }

    private static long create(Model model, Options options) {
        return model.with(pointer -> {
            return Native.createSession(pointer, Native.encode(options.device), options.cachePath(),
                                        options.shippedCachePath(), options.precision == Options.Precision.FP16,
                                        options.tuning.ordinal(), options.threads);
        });
    }

    /** The device that it was made on, such as "cpu" or "vulkan:0". */
    public String getDevice() { return device; }

    /** Takes the inputs in the model's order. */
    public Outputs run(Tensor... inputs) { return runWith(inputs.clone(), null); }

    public Outputs run(Map<String, Tensor> inputs) { return run(inputs, null); }

    /** {@code cancellation} may be null. */
    public Outputs run(Map<String, Tensor> inputs, Cancellation cancellation) {
        Tensor[] ordered = new Tensor[inputNames.size()];
        inputs.forEach((name, tensor) -> ordered[indexOf(name, inputNames, "input")] = tensor);
        for (int i = 0; i < ordered.length; i++)
            if (ordered[i] == null) throw KilnException.invalid("input \"" + inputNames.get(i) + "\" is missing");
        return runWith(ordered, cancellation);
    }

    /**
     * Writes the results into the caller's tensors, which have their types and shapes. Both are in the model's order.
     */
    public void runInto(List<Tensor> inputs, List<Tensor> outputs) { runInto(inputs, outputs, null); }

    public void runInto(List<Tensor> inputs, List<Tensor> outputs, Cancellation cancellation) {
        Tensor[] targets = outputs.toArray(new Tensor[0]);
        for (Tensor target : targets)
            if (target.isReadOnly) throw KilnException.invalid("an output's buffer is read-only");
        execute(inputs.toArray(new Tensor[0]), targets, targets.length, cancellation);
    }

    /** Each run that is under way soon throws CancellationException. It may be called after close(). */
    public void cancel() { handle.unlessFreed(Native::cancelSession); }

    private Outputs runWith(Tensor[] inputs, Cancellation cancellation) {
        Tensor[] results = new Tensor[outputNames.size()];
        long[] pointers = execute(inputs, new Tensor[0], results.length, cancellation);
        for (int i = 0; i < results.length; i++) results[i] = new Tensor(pointers[inputs.length + i]);
        return new Outputs(outputNames, results);
    }

    /** Gives the inputs' pointers and then the outputs'. Nothing that the run uses can be freed while it lasts. */
    private long[] execute(Tensor[] inputs, Tensor[] targets, int outputCount, Cancellation cancellation) {
        long[] pointers = new long[inputs.length + outputCount];
        int heldInputs = 0, heldTargets = 0;
        long stop = 0, session = acquire();
        try {
            if (cancellation != null) stop = cancellation.acquire();
            for (; heldInputs < inputs.length; heldInputs++) pointers[heldInputs] = inputs[heldInputs].acquire();
            for (; heldTargets < targets.length; heldTargets++)
                pointers[inputs.length + heldTargets] = targets[heldTargets].acquire();
            Native.run(session, pointers, inputs.length, stop);
            return pointers;
        } finally {
            while (heldTargets > 0) targets[--heldTargets].handle.release();
            while (heldInputs > 0) inputs[--heldInputs].handle.release();
            if (stop != 0) cancellation.handle.release();
            handle.release();
        }
    }

    static int indexOf(String name, List<String> names, String kind) {
        int index = names.indexOf(name);
        if (index < 0) throw KilnException.invalid("the model has no " + kind + " \"" + name + "\"; it has " + names);
        return index;
    }
}
