package kiln;

import java.util.AbstractList;
import java.util.List;
import java.util.RandomAccess;

/** A run's results, in the model's order. Closing it closes them all. */
public final class Outputs extends AbstractList<Tensor> implements RandomAccess, AutoCloseable {
    private final List<String> names;
    private final Tensor[] tensors;

    Outputs(List<String> names, Tensor[] tensors) {
        this.names = names;
        this.tensors = tensors;
    }

    @Override
    public Tensor get(int index) {
        return tensors[index];
    }

    public Tensor get(String name) { return tensors[Session.indexOf(name, names, "output")]; }

    @Override
    public int size() {
        return tensors.length;
    }

    @Override
    public void close() {
        for (Tensor tensor : tensors) tensor.close();
    }
}
