package kiln;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** An input or output of a model. */
public final class Port {
    private final String name;
    private final Type type;
    private final long[] shape;
    private final List<String> dimensionNames;

    Port(long model, boolean output, int index, String name) {
        this.name = name;
        type = Type.of(Native.portType(model, output, index));
        shape = Native.portShape(model, output, index);
        dimensionNames = Collections.unmodifiableList(Native.decode(Native.portDimensionNames(model, output, index)));
    }

    public String getName() { return name; }

    public Type getType() { return type; }

    /** With -1 for a dimension that is not fixed; null if even the rank is unknown. */
    public int[] getShape() { return shape == null ? null : Tensor.narrow(shape); }

    /** Such as "batch" or "4*height"; null for a dimension that is fixed or has no name. */
    public List<String> getDimensionNames() { return dimensionNames; }

    @Override
    public String toString() {
        Object[] sizes = dimensionNames.toArray();
        for (int i = 0; i < sizes.length; i++)
            if (sizes[i] == null) sizes[i] = shape[i] < 0 ? "?" : shape[i];
        return name + ": " + type + (shape == null ? "" : Arrays.toString(sizes));
    }
}
