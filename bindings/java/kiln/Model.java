package kiln;

import java.io.File;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;

/** A loaded network. Sessions and upscalers keep what they need of it, so it may be closed once they are made. */
public final class Model extends Resource {
    private Model(long pointer) { super(pointer, Native::releaseModel); }

    /** An ONNX or MNN file, or an ncnn .param, with any files of weights beside it. */
    public static Model load(File file) { return new Model(Native.loadFile(Native.encode(file.getPath()))); }

    /** The contents of an ONNX or MNN file, which are copied. */
    public static Model load(byte[] bytes) { return new Model(Native.loadBytes(Objects.requireNonNull(bytes))); }

    /**
     * Maps an ONNX or MNN model that is part of an open file, as an uncompressed Android asset is. The descriptor may
     * be closed afterwards.
     */
    public static Model load(int descriptor, long offset, long length) {
        return new Model(Native.loadDescriptor(descriptor, offset, length));
    }

    public List<Port> getInputs() { return ports(false); }

    public List<Port> getOutputs() { return ports(true); }

    public Map<String, String> getMetadata() {
        return with(model -> {
            Map<String, String> metadata = new LinkedHashMap<>();
            byte[][] pair;
            for (int i = 0; (pair = Native.metadata(model, i)) != null; i++)
                metadata.put(Native.decode(pair[0]), Native.decode(pair[1]));
            return metadata;
        });
    }

    List<String> names(boolean outputs) { return with(model -> Native.decode(Native.portNames(model, outputs))); }

    private List<Port> ports(boolean outputs) {
        return with(model -> {
            List<Port> ports = new ArrayList<>();
            for (String name : names(outputs)) ports.add(new Port(model, outputs, ports.size(), name));
            return ports;
        });
    }
}
