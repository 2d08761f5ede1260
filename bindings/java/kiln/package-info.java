/**
 * Runs neural networks on a CPU or GPU. Load a {@link kiln.Model}, and run it on {@link kiln.Tensor}s in a {@link
 * kiln.Session}, or on pictures in an {@link kiln.Upscaler}.
 *
 * <p>Threads may share every object, and may close them in any order. The engine's failures are {@link
 * kiln.KilnException}s.
 */
package kiln;
