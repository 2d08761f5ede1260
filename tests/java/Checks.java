import java.io.File;
import java.util.Arrays;
import java.util.Objects;
import kiln.KilnException;
import kiln.Model;
import kiln.Options;
import kiln.Session;

/** What the tests share, and their runner. test_java.py writes their models into the current folder. */
class Checks {
    /** Runs one public static method: CLASS METHOD [ARGUMENT]. */
    public static void main(String[] arguments) throws ReflectiveOperationException {
        Class<?> tests = Class.forName(arguments[0]);
        if (arguments.length > 2)
            tests.getMethod(arguments[1], String.class).invoke(null, arguments[2]);
        else
            tests.getMethod(arguments[1]).invoke(null);
        System.out.println("passed");
    }

    static void same(Object expected, Object actual) {
        if (!Objects.deepEquals(expected, actual))
            throw new AssertionError("expected and actual: " + Arrays.deepToString(new Object[] {expected, actual}));
    }

    static <T extends Throwable> T fails(Class<T> kind, String words, Runnable action) {
        try {
            action.run();
        } catch (Throwable thrown) {
            if (kind.isInstance(thrown) && String.valueOf(thrown.getMessage()).contains(words))
                return kind.cast(thrown);
            throw new AssertionError("expected " + kind + " with: " + words, thrown);
        }
        throw new AssertionError("no " + kind + " with: " + words);
    }

    static KilnException.Status refused(String words, Runnable action) {
        return fails(KilnException.class, words, action).getStatus();
    }

    static <T extends Options> T onCpu(T options) {
        options.device = "cpu";
        return options;
    }

    static Session open(String name) { return open(name, onCpu(new Options())); }

    static Session open(String name, Options options) {
        try (Model model = Model.load(new File(name + ".onnx"))) {
            return new Session(model, options);
        }
    }
}
